"""What a pirate does to a prompt."""
