"""How the emulator tells of its own limits."""

OWN_FAULT = "c10d-cts emulator: "
"""Starts each line that the running emulator writes about a limit or a fault of its own."""


class CannotEmulate(Exception):
    """The emulator cannot be built here. The message says why, in one line."""
