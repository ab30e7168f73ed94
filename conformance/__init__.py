"""The spec: a module per area, a test per requirement."""
