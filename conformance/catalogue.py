"""Every clause of the spec, found by importing its modules."""

from __future__ import annotations

import functools
import importlib
import warnings
from pathlib import Path

import pytest

from c10d_cts.conformance.requirement import AREAS, MARKER, Requirement

FOLDER = Path(__file__).parent


@functools.cache
def requirements() -> dict[str, Requirement]:
    """By id: in the order of the areas, and then as written."""
    found: dict[str, Requirement] = {}
    for path in sorted(FOLDER.rglob("test_*.py")):
        name = ".".join(path.relative_to(FOLDER).with_suffix("").parts)
        with warnings.catch_warnings():  # Outside pytest, no marker is registered.
            warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
            module = importlib.import_module(f"{__package__}.{name}")
        for test_name, test in vars(module).items():
            marks = getattr(test, "pytestmark", ()) if test_name.startswith("test_") else ()
            for declared in (mark.args[0] for mark in marks if mark.name == MARKER):
                if found.setdefault(declared.id, declared) is not declared:
                    raise ValueError(f"two tests declare {declared.id}")
    return dict(sorted(found.items(), key=lambda pair: AREAS.index(pair[1].area)))
