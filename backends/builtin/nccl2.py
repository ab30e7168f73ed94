"""The descriptors of the names that torch 2.14 adds beside `nccl`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from c10d_cts.backends.builtin.nccl import NCCL


def _communicator_devices(group: Any) -> Collection[int]:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.nccl2_communicator_devices(group)


# The class behind `nccl`, under a name that TORCH_DIST_USE_NCCL2 does not change. The variants of
# `nccl` cover its other modes.
NCCL_LEGACY = replace(
    NCCL,
    name="nccl-legacy",
    features=set(NCCL.features) - {"default_backend"},
    variants=NCCL.variants[:1],
    remedy="Install a CUDA build of torch 2.14 or later, on a machine with a GPU and its driver.",
)

# A second implementation, which reads the same variables for error handling. It has no flight
# recorder unless the user attaches one, and its init waits even for a nonblocking communicator.
NCCL2 = replace(
    NCCL_LEGACY,
    name="nccl2",
    features=set(NCCL_LEGACY.features) - {"flight_recorder", "nonblocking_init"},
    expectations=Path(__file__).with_suffix(".toml"),
    nonblocking=None,
    communicator_devices=_communicator_devices,
)

# nccl2, with a communicator for each pair of ranks that sends outside a batch. A variant named
# `nonblocking` would have the same id as the variant `lazy-nonblocking` of `nccl`.
NCCL_LAZY = replace(NCCL2, name="nccl-lazy")
