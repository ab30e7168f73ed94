"""The environment variables that put a process, and all that it starts, on the emulator."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from c10d_cts.backends.emulation import build
from c10d_cts.backends.emulation.wheel import CannotEmulate

DEFAULT_DEVICES = 8
MAX_DEVICES = 64
# How the emulator starts the text of each of its own limits and faults.
OWN_FAULT = "c10d-cts emulator: "

_DEVICES = "C10D_CTS_EMULATED_DEVICES"
_FOLDER = "C10D_CTS_EMULATOR"


def emulator_env(devices: int = DEFAULT_DEVICES) -> dict[str, str]:
    """What to add to this process's environment for a new emulated host. Builds on first use."""
    folder = str(build.built())
    if ":" in folder or ";" in folder:
        raise CannotEmulate(
            f"the loader cannot search {folder}; set XDG_CACHE_HOME to a path with no : or ;"
        )

    def first_in(variable: str, entry: str) -> dict[str, str]:
        return {variable: ":".join(filter(None, [entry, os.environ.get(variable)]))}

    return {
        _FOLDER: folder,
        _DEVICES: str(devices),
        # Processes with the same number see each other's use of device memory.
        "C10D_CTS_EMULATED_HOST": str(secrets.randbits(20)),
        # By name, because LD_PRELOAD cannot hold a path with a space.
        **first_in("LD_PRELOAD", build.PRELOADED),
        **first_in("LD_LIBRARY_PATH", folder),
        **first_in("PYTHONPATH", folder),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
        # Keep torch from choosing Triton's kernels, which are device code.
        "TORCH_DISABLE_NATIVE_JIT": "1",
        "TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION": "1",
    }


def emulator_folder() -> Path | None:
    """The emulator that this process runs on, if any."""
    folder = os.environ.get(_FOLDER)
    return Path(folder) if folder else None
