"""Which cases a lane runs, and in what order. docs/lanes.md gives the rules in prose."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pytest

from c10d_cts.backends.descriptor import Target
from c10d_cts.conformance.requirement import AREAS
from c10d_cts.fixtures.case import Case
from c10d_cts.reports.grouping import group
from c10d_cts.results.timing import op_of
from c10d_cts.session.items import case_of, requirement_of

CORE_AREAS = ("barrier", "p2p", "devices", "init", "abort")
# Eager and nonblocking, so it differs from the default in both ways.
_SECOND_VARIANT = "nonblocking"
# On NCCL these make a group, end a rank, or leave a refused or unfinished call behind, so their
# ranks are not reused. No marker says so.
_SPOIL_THEIR_RANKS = (
    "abort.*",
    "groups.*",
    "programs.*",
    "workloads.*",
    "*subgroup*",
    "*.timeout-*",
    "barrier.times-out",
    "barrier.monitored-names-missing-rank",
    "collectives.*layouts*",
    "collectives.all-gather-coalesced",
    "collectives.optional-*",
    "collectives.sparse",
    "p2p.any-source-right-or-refused",
    "p2p.dropped-isend-arrives",
    "p2p.receive-of-another-size",
    "work.future-carries-error",
    "work.future-gives-result",
    "work.wait-after-expired-wait",
)
_MOST_IN_A_BATCH = 100
"""A longer batch would keep one xdist worker busy after the others have finished."""


class Entry(NamedTuple):
    """A case of the spec."""

    item: pytest.Item
    case: Case
    area: str
    column: int
    """0 for the lane's main column."""
    turn: int
    """0 for the most telling case of its requirement in its column."""
    starts_ranks: bool
    needs_more_devices: bool
    """Than it has ranks, so with one GPU it is skipped and costs nothing."""


class Batch(NamedTuple):
    """Consecutive tests that one xdist worker should run."""

    length: int
    exclusive: bool = False
    """No later test may start until these have finished."""


def ordered(items: Sequence[pytest.Item], full: bool) -> list[pytest.Item]:
    """The kernels, the other timings, and then the spec. Unless `full`, part of it is left out."""
    timings = sorted(filter(op_of, items), key=lambda item: op_of(item) != "kernels")
    entries = [entry for entry in _entries(items) if full or _is_in_short_lane(entry)]
    stages = group(entries, _stage)
    spec = [entry.item for stage in sorted(stages) for entry in _within_stage(stages[stage])]
    others = [item for item in items if not op_of(item) and not _is_of_spec(item)]
    return [*timings, *spec, *others]


def batches(items: Sequence[pytest.Item]) -> list[Batch]:
    """For items in the order above. The cases of a batch share one set of warm ranks."""
    timings = sum(1 for item in items if op_of(item))
    found = [Batch(timings, exclusive=True)] if timings else []
    previous = None
    for item in items[timings:]:
        case = case_of(item)
        ranks = (case.target, case.size) if case and not _starts_ranks(item, case) else None
        if ranks and ranks == previous and found[-1].length < _MOST_IN_A_BATCH:
            found[-1] = Batch(found[-1].length + 1)
        else:
            found.append(Batch(1))
        previous = ranks
    return found


def _is_of_spec(item: pytest.Item) -> bool:
    return bool(requirement_of(item) and case_of(item))


def _entries(items: Sequence[pytest.Item]) -> Iterator[Entry]:
    cases = [
        (item, requirement, case)
        for item in items
        if (requirement := requirement_of(item)) and (case := case_of(item))
    ]
    columns = _columns(list(dict.fromkeys(case.target for _, _, case in cases)))
    for same in group(cases, lambda each: (each[2].target, each[1].id)).values():
        # A lone rank shows least, and every further rank costs a context.
        same.sort(key=lambda each: (each[2].size == 1, each[2].size))
        for turn, (item, requirement, case) in enumerate(same):
            column, starts = columns.index(case.target), _starts_ranks(item, case)
            more = requirement.devices_per_rank > 1
            yield Entry(item, case, requirement.area, column, turn, starts, more)


def _columns(targets: list[Target]) -> list[Target]:
    return [*targets[:1], *sorted(targets[1:], key=lambda t: t.variant.name != _SECOND_VARIANT)]


def _starts_ranks(item: pytest.Item, case: Case) -> bool:
    settings, requirement = case.settings, requirement_of(item)
    if settings.fresh or settings.dies or settings.env or not settings.init or not requirement:
        return True
    return any(fnmatch.fnmatchcase(requirement.id, pattern) for pattern in _SPOIL_THEIR_RANKS)


def _is_in_short_lane(entry: Entry) -> bool:
    if entry.column == 0:
        # A wrong guess of the device shows under only some maps of ranks to devices.
        return entry.turn == 0 or not entry.starts_ranks or entry.needs_more_devices
    in_second_variant = entry.case.target.variant.name == _SECOND_VARIANT
    return entry.turn == 0 and (
        not entry.starts_ranks or (in_second_variant and entry.area in CORE_AREAS)
    )


def _stage(entry: Entry) -> tuple[int, bool, int]:
    if entry.turn == 0:
        breadth = 0 if entry.column == 0 and entry.area in CORE_AREAS else 1
    else:
        breadth = 2 if entry.column == 0 else 3
    return breadth, entry.starts_ranks, entry.column


def _within_stage(entries: list[Entry]) -> list[Entry]:
    if not entries[0].starts_ranks:
        return sorted(entries, key=lambda e: (e.case.size == 1, e.case.size, AREAS.index(e.area)))
    # The areas take turns, so that a run which is cut off has seen some of each.
    ranked = [
        ((entry.turn, place, AREAS.index(entry.area)), entry)
        for same in group(entries, lambda entry: (entry.turn, entry.area)).values()
        for place, entry in enumerate(same)
    ]
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]
