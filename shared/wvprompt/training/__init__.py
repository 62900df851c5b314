"""Trains a prompt (`trainer`, and `deep` for a deep form), and measures it (`metrics`).

Before a job trains, `symmetry` chooses its augmentation, and `adapting` its canvas, blocks and
rate, by means of a `linear_probe`. `feed` and `augmenting` make the batches, `fitting` fits a
mapping, `optimising` has what the training loops share, and `passes` caches backbone outputs.
"""
