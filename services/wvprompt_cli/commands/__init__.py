"""The commands. Their docstrings and help texts are also the manual's reference."""
