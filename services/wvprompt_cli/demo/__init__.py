"""The demo: `story` drives the three services, and `picture` draws what it made."""
