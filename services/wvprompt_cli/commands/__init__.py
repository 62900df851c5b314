"""The commands. docs/reference.md is generated from their docstrings and help texts."""
