"""Putting a process, and all that it starts, on the emulator."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from c10d_cts.backends.emulation.errors import CannotEmulate

KINDS = ("cuda",)
DEFAULT_DEVICES = 8
MAX_DEVICES = 64

_DEVICES = "C10D_CTS_EMULATED_DEVICES"
_FOLDER = "C10D_CTS_EMULATOR"


def emulator_folder() -> Path | None:
    """The emulator that this process runs on, if any."""
    folder = os.environ.get(_FOLDER)
    return Path(folder) if folder else None


def device_count(text: str | None) -> int:
    """From a flag's value, or else as inherited. Raises ValueError, with one line."""
    text = os.environ.get(_DEVICES, str(DEFAULT_DEVICES)) if text is None else text
    if not text.strip().isdecimal() or not 1 <= int(text) <= MAX_DEVICES:
        raise ValueError(f"the number of devices must be from 1 to {MAX_DEVICES}, not {text!r}")
    return int(text)


def capability_env(text: str | None) -> dict[str, str]:
    """From a flag's value. Raises ValueError, with one line."""
    if text is None:
        return {}
    if not re.fullmatch(r"[1-9][0-9]?\.[0-9]", text.strip()):
        raise ValueError(f"write the compute capability as in 8.0, not {text!r}")
    return {"C10D_CTS_EMULATED_CAPABILITY": text.strip().replace(".", "")}


def emulator_env(devices: int) -> dict[str, str]:
    """What to add to this process's environment for a new emulated host. Builds on first use."""
    from c10d_cts.backends.emulation import build

    folder = str(build.built())
    if ":" in folder or ";" in folder:
        raise CannotEmulate(
            f"the loader cannot search {folder}; set XDG_CACHE_HOME to a path with no : or ;"
        )

    def first_in(variable: str, entry: str) -> dict[str, str]:
        entries = [entry, *os.environ.get(variable, "").split(":")]
        return {variable: ":".join(dict.fromkeys(filter(None, entries)))}

    return {
        _FOLDER: folder,
        _DEVICES: str(devices),
        # Processes with the same number see each other's use of device memory.
        "C10D_CTS_EMULATED_HOST": str(int.from_bytes(os.urandom(3), "little")),
        # By name, because LD_PRELOAD cannot hold a path with a space.
        **first_in("LD_PRELOAD", build.PRELOADED),
        **first_in("LD_LIBRARY_PATH", folder),
        **first_in("PYTHONPATH", folder),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
        # Keep torch from choosing Triton's kernels, which are device code.
        "TORCH_DISABLE_NATIVE_JIT": "1",
        "TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION": "1",
    }


@contextlib.contextmanager
def emulating(devices: int) -> Iterator[None]:
    """For the processes that this one starts, and for itself unless it has imported torch."""
    import ctypes
    from unittest import mock

    from c10d_cts.backends.emulation import build

    env = emulator_env(devices)
    if "torch" not in sys.modules:
        ctypes.CDLL(os.path.join(env[_FOLDER], build.PRELOADED), ctypes.RTLD_GLOBAL)
    with mock.patch.dict(os.environ, env), mock.patch("sys.path", [*sys.path, env[_FOLDER]]):
        yield
