"""Trains a prompt, and measures it."""
