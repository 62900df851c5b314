"""What the pages of all three services share. Pages are `/` and everything under `/ui`."""
