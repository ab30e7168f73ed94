"""The subcommands of `c10d-cts`, a module each."""
