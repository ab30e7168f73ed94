"""Faulty backends, which prove that each requirement of the spec can fail."""
