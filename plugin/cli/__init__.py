"""The `c10d-cts` command: `main`, and a module for each subcommand."""

from c10d_cts.cli.main import main

__all__ = ["main"]
