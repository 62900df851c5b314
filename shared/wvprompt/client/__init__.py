"""Typed HTTP clients of the `developer` service, `provider` and `verifier`, on a common `base`."""
