"""What the requirements lean on, so that each reads as a clause of the spec."""
