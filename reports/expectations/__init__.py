"""Expectations files, which list a backend's known deviations."""
