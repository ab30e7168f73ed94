"""Timing a backend: the `perf` tests behind `c10d-cts bench`."""
