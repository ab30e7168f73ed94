"""Starting the emulator before any conftest.py can import torch."""

from __future__ import annotations

import contextlib

import pytest

from c10d_cts.backends.emulation import environment
from c10d_cts.options import choice

_STARTED = pytest.StashKey[bool]()


def start(config: pytest.Config, kind: str | None, devices: str | None) -> None:
    """Raises ValueError or CannotEmulate, with one line.

    Each pytest process gets an emulated host of its own, so xdist's workers share no device.
    """
    if kind is None and environment.emulator_folder() is None:
        if devices is not None:
            raise ValueError("a number of emulated devices needs --emulate cuda")
        return
    choice("kind of device to emulate", "cuda" if kind is None else kind.lower(), environment.KINDS)
    if _STARTED not in config.stash:
        config.stash[_STARTED] = True
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(environment.emulating(environment.device_count(devices)))
