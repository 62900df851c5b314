"""What an owner registers, and the signs that are drawn against it. It needs no torch."""
