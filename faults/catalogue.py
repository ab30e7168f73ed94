"""Every planted fault, found by importing the modules of `faults.planted`."""

from __future__ import annotations

import importlib
import pkgutil

from faults import planted
from faults.declaration import Fault

DATA_AREAS = ("collectives", "groups", "p2p", "workloads")
"""Their faults take about as long to check as all the others."""
UNPROVEN: dict[str, str] = {}
"""The requirements that no fault can reach, each with the reason."""


def _find() -> dict[str, Fault]:
    found: dict[str, Fault] = {}
    for module in pkgutil.iter_modules(planted.__path__, f"{planted.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, Fault) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"two faults are named {value.name}")
    return found


FAULTS = _find()
