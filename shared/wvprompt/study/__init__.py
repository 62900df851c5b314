"""The experiments of the WVPrompt paper, at its scale or at one that a laptop can finish."""
