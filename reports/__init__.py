"""The result model, expectations and renderers. Imports no torch."""
