"""The variables that choose, and order, the devices which a process sees."""

from __future__ import annotations

import os

# XPU's ZE_AFFINITY_MASK hides devices but is not known to order them, so it is left alone.
VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "virtual": "C10D_VIRTUAL_VISIBLE_DEVICES"}


def visible(device: str, count: int) -> list[str]:
    """The machine's names, indices or UUIDs, for the `count` devices that torch reports."""
    listed = os.environ.get(VARIABLES[device]) if device in VARIABLES else None
    if listed is None:
        return [str(index) for index in range(count)]
    return [name.strip() for name in listed.split(",") if name.strip()][:count]
