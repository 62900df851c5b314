"""Asking a suspect: claims, views, protocols and the query loop."""
