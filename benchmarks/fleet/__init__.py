"""Bounded runs on loopback which show that the services lose nothing. See docs/operations.md."""
