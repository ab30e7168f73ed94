"""Descriptors of the backends that ship with PyTorch, and of our own."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.reference.descriptors import REFERENCE, REFERENCE_DEVICE

_HERE = Path(__file__).parent

GLOO = Descriptor(
    "gloo",
    features={
        "any_source",
        "default_backend",
        "flight_recorder",
        "futures",
        "monitored_barrier",
        "profiler",
        "store_init",
        "tags",
        "timeouts",
    },
    expectations=_HERE / "gloo.toml",
)

NCCL = Descriptor(
    "nccl",
    devices=("cuda",),
    features={
        "abort",
        "average",
        "default_backend",
        "device_binding",
        "flight_recorder",
        "futures",
        "nonblocking_init",
        "profiler",
        "split",
        "store_init",
        "streams",
        "timeouts",
    },
    timeout_ends_rank=True,
    expectations=_HERE / "nccl.toml",
)

XCCL = Descriptor(
    "xccl",
    devices=("xpu",),
    features={"default_backend", "futures", "profiler", "store_init", "streams"},
    expectations=_HERE / "xccl.toml",
)

MPI = Descriptor(
    "mpi",
    features={"any_source", "futures", "profiler", "tags"},
    launcher="mpirun",
    expectations=_HERE / "mpi.toml",
)

UCC = Descriptor(
    "ucc",
    features={"futures", "profiler", "store_init", "tags"},
    expectations=_HERE / "ucc.toml",
)

DESCRIPTORS = (GLOO, NCCL, XCCL, MPI, UCC, REFERENCE, REFERENCE_DEVICE)
