"""From answers to a verdict and its certificate."""
