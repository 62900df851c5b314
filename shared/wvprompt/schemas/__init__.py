"""Requests and replies, for clients and servers alike."""
