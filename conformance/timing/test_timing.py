"""The `perf` tests. They run only when asked for: `c10d-cts bench`, or `-m perf`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import pytest

from c10d_cts.backends.detection import identity
from c10d_cts.conformance.timing import comparisons, control, figures, lifecycle, sweep
from c10d_cts.conformance.timing.load import LoadMeter
from c10d_cts.conformance.timing.settings import COMPARISONS, LIFECYCLE, SWEPT, Settings
from c10d_cts.fixtures.world import World

pytestmark = [pytest.mark.perf, pytest.mark.world(fresh=True, timeout=120)]
_CONTROL_BYTES, _CONTROL_TURNS = 1 << 16, 10

Measure = Callable[[Settings], Iterable[dict[str, Any]]]


class TimingRecorder(Protocol):
    """Where a test's rows go. The plugin provides it."""

    def begin(self, setup: dict[str, str]) -> None: ...
    def fill(self, measure: Measure) -> list[dict[str, Any]]: ...


def record(world: World, recorder: TimingRecorder, measure: Measure) -> None:
    recorder.begin(identity.of_world(world.run(identity.describe)))

    def attempt(settings: Settings) -> list[dict[str, Any]]:
        meter = LoadMeter()
        rows = list(measure(settings))
        host = {"other_load": meter.share()}
        if not all("control_us" in row for row in rows):
            turn = (control.seconds, _CONTROL_BYTES, _CONTROL_TURNS)
            host["control_us"] = figures.median_us(
                [world.run(*turn) for _ in range(settings.cycles)]
            )
        world.close()  # Another attempt gets new processes, with new connections and memory.
        return [{**host, **row} for row in rows]

    rows = recorder.fill(attempt)
    if not rows:
        pytest.skip("every size is too small to give each rank a part")
    wrong = [f"{row['wrong']} at {row['bytes']} bytes" for row in rows if row["wrong"]]
    assert not wrong, f"wrong elements: {', '.join(wrong)}"


@pytest.mark.parametrize("op", SWEPT)
def test_sweep(world: World, c10d_timings: TimingRecorder, op: str) -> None:
    record(world, c10d_timings, functools.partial(sweep.rows, world, op))


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparison(world: World, c10d_timings: TimingRecorder, op: str) -> None:
    record(world, c10d_timings, functools.partial(getattr(comparisons, op), world))


@pytest.mark.world(init=False)
@pytest.mark.parametrize("op", LIFECYCLE)
def test_lifecycle(world: World, c10d_timings: TimingRecorder, op: str) -> None:
    record(world, c10d_timings, functools.partial(lifecycle.rows, world, op))
