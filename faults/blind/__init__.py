"""Faults written from PyTorch's documentation, with no sight of the spec. Aims came later."""
