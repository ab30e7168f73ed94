"""One operation over a sweep of sizes, counted as nccl-tests counts."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from c10d_cts.conformance.requirement import lacks
from c10d_cts.conformance.support.collectives import COLLECTIVES, REDUCTIONS, ROOTED
from c10d_cts.conformance.support.device_call import Patterned
from c10d_cts.conformance.timing import control, figures
from c10d_cts.conformance.timing.settings import DATATYPES, Settings
from c10d_cts.conformance.timing.stopwatch import Stopwatch
from c10d_cts.fixtures.worker.rank import Rank
from c10d_cts.fixtures.world import World

_WHOLE = ("all_reduce", "broadcast", "reduce", "send_recv", "batch_isend_irecv")
"""For the others, a size counts one part for each rank."""
_PART_ALIGNMENT = 16
_USUAL_ITERS, _FEWEST_ITERS = 20, 3
_ROUND_SECONDS = 0.04


@dataclass(frozen=True)
class Point:
    """One op at one size."""

    op: str
    count: int
    settings: Settings
    iters: int = 1
    seconds: float = 0
    """A first estimate for one call."""


class Round(NamedTuple):
    mean: float
    calls: list[float]
    arriving_last: float
    control: float


def bus_factor(op: str, world_size: int) -> float:
    if op == "all_reduce":
        return 2 * (world_size - 1) / world_size
    return 1 if op in _WHOLE else (world_size - 1) / world_size


def counts(op: str, settings: Settings, world_size: int) -> list[int]:
    """Elements in one rank's part, for each size that gives it any."""
    if op == "barrier":
        return [0]
    width = dtype_of(settings).itemsize
    if op in _WHOLE:
        found = [size // width for size in settings.sizes]
    else:
        aligned = (size // world_size // _PART_ALIGNMENT for size in settings.sizes)
        found = [units * _PART_ALIGNMENT // width for units in aligned]
    return sorted(set(found) - {0})


def dtype_of(settings: Settings) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DATATYPES[settings.datatype])
    return dtype


def rows(world: World, op: str, settings: Settings) -> Iterator[dict[str, Any]]:
    if world.size == 1 and op in ("send_recv", "batch_isend_irecv"):
        lacks("one rank has nobody to send to")
    points = []
    for count in counts(op, settings, world.size):
        point = Point(op, count, settings)
        wrong, seconds = zip(*world.run(check_point, point), strict=True)
        if sum(wrong):
            yield {**_heading(point, world.size), "status": "fail", "wrong": sum(wrong)}
        else:
            fitting = min(_USUAL_ITERS, max(_FEWEST_ITERS, int(_ROUND_SECONDS / max(seconds))))
            iters = settings.iters or fitting
            points.append(dataclasses.replace(point, iters=iters, seconds=max(seconds)))
    # Sizes take turns, so that a spell of other load spoils one round of each, not one size.
    cycles = [[world.run(time_point, point) for point in points] for _ in range(settings.cycles)]
    for point, rounds in zip(points, zip(*cycles, strict=True), strict=True):
        yield _row(point, world.size, list(rounds))


def check_point(rank: Rank, point: Point) -> tuple[int, float]:
    """The count of wrong elements, in a first call and in a later one, and the time of a call."""
    operation, watch = _operation(rank, point), Stopwatch(rank)
    operation.fill()
    operation.call()
    wrong = sum(tally.wrong() for tally in operation.check())
    call = _issuer(rank, point, operation, 1)
    seconds = min(watch.together(call) for _ in range(2))
    operation.fill(salt=1)
    call()
    return max(wrong, sum(tally.wrong() for tally in operation.check())), seconds


def time_point(rank: Rank, point: Point) -> Round:
    operation, watch = _operation(rank, point), Stopwatch(rank)
    for _ in range(point.settings.warmup_iters):
        operation.call()
    call = _issuer(rank, point, operation, 1)
    if _replays(point):
        replay = _issuer(rank, point, operation, point.iters)
        mean = watch.together(replay, point.settings.replays) / point.iters
    else:
        mean = watch.together(call, point.iters)
    # Apart from the round, since an event after each call would add to a small one's time.
    calls = watch.each(call, max(1, point.iters // 4))
    arriving_last = _time_arriving_last(rank, watch, call, point.seconds)
    size = _heading(point, rank.world_size)["bytes"]
    return Round(mean, calls, arriving_last, control.seconds(rank, size, point.iters))


def _time_arriving_last(
    rank: Rank, watch: Stopwatch, call: Callable[[], object], seconds: float
) -> float:
    """In step, every rank takes as long as the slowest. The last to arrive waits for nobody."""
    own = 0.0
    for last in range(rank.world_size):
        watch.line_up()
        if rank.index == last:
            time.sleep(seconds)
            own = watch.mean(call)
        else:
            call()
    watch.line_up()  # A peer that went on to report would take a core from the last rank.
    return own


def _operation(rank: Rank, point: Point) -> Patterned:
    settings = point.settings
    return Patterned(
        rank,
        point.op,
        point.count,
        dtype=dtype_of(settings),
        op=settings.redop.upper(),
        root=settings.root,
    )


def _replays(point: Point) -> bool:
    return bool(point.settings.replays) and point.op != "barrier"  # A barrier waits on the host.


def _issuer(rank: Rank, point: Point, operation: Patterned, times: int) -> Callable[[], object]:
    """Issues one call, or replays a graph of so many."""
    if not _replays(point):
        return operation.call
    if "graphs" not in rank.target.features:
        lacks(f"{rank.backend} does not claim graphs")

    def issue() -> None:
        for _ in range(times):
            operation.call()

    graph = operation.kernels.accelerator.capture(issue)
    graph.replay()  # The first replay uploads the graph.
    replay: Callable[[], object] = graph.replay
    return replay


def _heading(point: Point, world_size: int) -> dict[str, Any]:
    op, settings = point.op, point.settings
    parts = 1 if op in _WHOLE else world_size
    return {
        "op": op,
        "bytes": point.count * parts * dtype_of(settings).itemsize,
        "count": point.count,
        "dtype": settings.datatype,
        "redop": settings.redop if op in REDUCTIONS else "none",
        "root": settings.root if op in ROOTED else -1,
        "in_place": op in COLLECTIVES and COLLECTIVES[op].in_place,
        "graph": _replays(point),
    }


def _row(point: Point, world_size: int, rounds: list[list[Round]]) -> dict[str, Any]:
    slowest_calls = [
        max(ranks) for each in rounds for ranks in zip(*(own.calls for own in each), strict=True)
    ]
    arriving_last = [[own.arriving_last for own in each] for each in rounds]
    row = {
        **_heading(point, world_size),
        **figures.times([[own.mean for own in each] for each in rounds], slowest_calls),
        "rank_us": figures.rank_medians(arriving_last),
        "control_us": figures.median_us([[own.control for own in each] for each in rounds]),
        "wrong": 0,
    }
    if point.op not in (*ROOTED, "send_recv"):  # There, ranks have unlike shares of the work.
        row["straggler"] = figures.straggler(arriving_last)
    if row["bytes"]:
        row["algbw_gbs"] = row["bytes"] / row["median_us"] / 1000
        if world_size > 1:
            row["busbw_gbs"] = row["algbw_gbs"] * bus_factor(point.op, world_size)
    return row
