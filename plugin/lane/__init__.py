"""What `c10d-cts lane` adds to a run: its order, its time limit, and resuming."""
