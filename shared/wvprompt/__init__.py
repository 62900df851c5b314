"""Watermarked visual prompts."""
