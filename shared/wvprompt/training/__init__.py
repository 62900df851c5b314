"""Trains a prompt (`trainer`, and `deep` for a deep form), and measures it (`metrics`).

Before a job trains, `symmetry` chooses its augmentation and `adapting` its canvas, blocks and rate.
"""
