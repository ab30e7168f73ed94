"""What each backend claims and what it gets wrong."""
