"""Results on their way to the disk, one to a line, so that a killed run loses none.

The first line is the report as it stood when the run began. Each later line adds a row to one of
its lists. The file goes once `report.json` is written.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from c10d_cts.reports.model import Column, Report, Result, Setup, Timing, Trait
from c10d_cts.reports.storage import atomic_write

NAME = "journal.jsonl"
_LISTS = {Result: "results", Trait: "traits", Timing: "timings", Setup: "setups", str: "ran"}
# A later row with the same values here replaces the earlier one.
_KEYS = {"results": (*Column._fields, "requirement", "case"), "setups": Column._fields}


class Journal:
    """Its methods raise OSError."""

    def __init__(self, folder: Path, beginning: Report) -> None:
        self._path = folder / NAME
        # A resumed run replaces the journal that it goes on from.
        atomic_write.replace_all({self._path: f"{beginning.to_text()}\n"})

    def add(self, row: Result | Trait | Timing | Setup | str) -> None:
        with self._path.open("a") as file:
            file.write(f"{json.dumps([_LISTS[type(row)], row], default=vars)}\n")

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def replay(lines: list[Any]) -> Any:
    """The report's JSON. Raises LookupError, TypeError or ValueError if these are not a journal."""
    document, *additions = lines
    for name, row in additions:
        document[name] += [row]
    for name, keys in _KEYS.items():
        latest = {tuple(row[key] for key in keys): row for row in document[name]}
        document[name] = list(latest.values())
    return document
