"""The `perf` tests. They run only when asked for: `c10d-cts bench`, or `-m perf`."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import pytest
import torch.distributed as dist

from c10d_cts.backends.accelerator import Accelerator
from c10d_cts.backends.torch_internals.groups import group_classes
from c10d_cts.conformance.timing import comparisons, figures, lifecycle, sweep
from c10d_cts.conformance.timing.load import LoadMeter, pace
from c10d_cts.conformance.timing.settings import COMPARISONS, LIFECYCLE, SWEPT, Settings
from c10d_cts.fixtures.rankside.rank import Rank
from c10d_cts.fixtures.world import World

pytestmark = [pytest.mark.perf, pytest.mark.world(fresh=True, timeout=120)]


class Sheet(Protocol):
    """Where a test's rows go. The plugin provides it."""

    settings: Settings

    def begin(self, setup: dict[str, str]) -> None: ...
    def add(self, row: dict[str, Any]) -> None: ...


def describe(rank: Rank) -> dict[str, str]:
    accelerator, version = Accelerator(rank.device), rank.target.backend.library_version
    group = dist.group.WORLD
    return {
        "hardware": accelerator.name(),
        "driver": accelerator.driver(),
        "library": version() if version else "",
        "implementation": group_classes(group)[-1].__name__ if group else "",
    }


def record(world: World, sheet: Sheet, measure: Callable[[], Iterable[dict[str, Any]]]) -> None:
    setups = world.run(describe)
    sheet.begin({**setups[0], "hardware": " + ".join(sorted({s["hardware"] for s in setups}))})
    meter = LoadMeter()
    rows = list(measure())
    host = {"other_load": meter.share()}
    paces = [statistics.fmean(world.run(pace)) for _ in range(9)]
    host["pace_us"] = figures.microseconds(statistics.median(paces))
    if not rows:
        pytest.skip("every size is too small to give each rank a part")
    for row in rows:
        sheet.add({**host, **row})
    wrong = [f"{row['wrong']} at {row['bytes']} bytes" for row in rows if row.get("wrong")]
    assert not wrong, f"wrong elements: {', '.join(wrong)}"


@pytest.mark.parametrize("op", SWEPT)
def test_sweep(world: World, c10d_timings: Sheet, op: str) -> None:
    record(world, c10d_timings, lambda: sweep.rows(world, op, c10d_timings.settings))


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparison(world: World, c10d_timings: Sheet, op: str) -> None:
    record(world, c10d_timings, lambda: getattr(comparisons, op)(world, c10d_timings.settings))


@pytest.mark.world(init=False)
@pytest.mark.parametrize("op", LIFECYCLE)
def test_lifecycle(world: World, c10d_timings: Sheet, op: str) -> None:
    record(world, c10d_timings, lambda: lifecycle.rows(world, op, c10d_timings.settings))
