"""Backbones, prompts and their files, mappings, datasets and training."""
