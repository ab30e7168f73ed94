"""Turning a failure into a script that needs only torch."""
