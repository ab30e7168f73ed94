"""Descriptors of the backends that ship with PyTorch, and of our own."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.nccl import NCCL
from c10d_cts.backends.reference.descriptors import REFERENCE, REFERENCE_DEVICE
from c10d_cts.backends.xccl import XCCL

_HERE = Path(__file__).parent

GLOO = Descriptor(
    "gloo",
    devices=("cpu", "cuda"),
    devices_on_request=("cuda",),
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
    # Its P2P takes no CUDA tensors, and its wait blocks the host.
    device_features={
        "cuda": {"futures", "monitored_barrier", "profiler", "store_init", "streams", "timeouts"}
    },
    can_share_device=True,
    expectations=_HERE / "gloo.toml",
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
