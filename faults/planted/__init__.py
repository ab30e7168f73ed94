"""The planted faults: a module for each area of the spec."""
