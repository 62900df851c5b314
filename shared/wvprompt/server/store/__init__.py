"""A service's database, files and keys, and their backup."""
