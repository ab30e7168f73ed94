"""What reports mean: merging, conformance, counts and comparisons."""
