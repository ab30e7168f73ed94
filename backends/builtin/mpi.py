"""MPI's descriptor, read from ProcessGroupMPI.cpp."""

from __future__ import annotations

import ctypes
import importlib
from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor

_LONGEST_VERSION = 8192  # MPICH's MPI_MAX_LIBRARY_VERSION_STRING. Open MPI's is 256.


def _version() -> str:
    # A lookup in torch's extension module reaches the MPI that it is linked to, whatever its name.
    library = ctypes.CDLL(importlib.import_module("torch._C").__file__)
    text = ctypes.create_string_buffer(_LONGEST_VERSION)
    library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    first_line = text.value.decode(errors="replace").partition("\n")[0]
    return " ".join(first_line.partition(",")[0].split())


MPI = Descriptor(
    "mpi",
    # CUDA tensors need a CUDA-aware Open MPI, and torch does not tell whether it has one.
    devices=("cpu",),
    # The group is given no store and no timeout, and its abort ends the whole job.
    features={"any_source", "futures", "profiler", "tags"},
    launcher="mpirun",
    expectations=Path(__file__).with_suffix(".toml"),
    library_version=_version,
    remedy=(
        "No wheel has it. Install Debian's python3-torch, or build torch with USE_MPI=1. "
        "In a checkout of c10d-cts, tools/with-debian-torch unpacks Debian's."
    ),
)
