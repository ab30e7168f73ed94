"""The C++ compiler and binutils."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from c10d_cts.backends.emulation.errors import CannotEmulate


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    for program in (command[0], "nm", "objdump"):
        if shutil.which(program) is None:
            raise CannotEmulate(
                f"building the emulator needs a C++20 compiler and binutils, and {program} "
                "was not found; install g++, or name a compiler in CXX"
            )
    return command


def output(*command: str | Path) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env={**os.environ, "LC_ALL": "C"}
    )
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit code {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise CannotEmulate(f"building the emulator failed in {command[0]}: {cause}")
    return done.stdout
