"""Generated programs and scripts in a pytest run."""
