"""What every service does with a request, coming in or going out."""
