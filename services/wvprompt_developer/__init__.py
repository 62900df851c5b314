"""Trains, licenses and publishes prompts."""
