"""Typed clients for the three services."""
