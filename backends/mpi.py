"""MPI's descriptor."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor

MPI = Descriptor(
    "mpi",
    features={"any_source", "futures", "profiler", "tags"},
    launcher="mpirun",
    expectations=Path(__file__).with_suffix(".toml"),
)
