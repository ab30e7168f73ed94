"""Generated multi-rank programs: making them, running them, shrinking them, and their scripts."""
