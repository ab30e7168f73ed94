"""Writing a script for each failure, and checking that it reproduces the failure."""
