"""The files that users store, and the settings inside them. It needs no torch."""
