"""Reading and writing reports on disk."""
