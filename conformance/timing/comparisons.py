"""Two ways to do one thing, timed in turn: batching, overlap with compute, and the kernels."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist

from c10d_cts.conformance.requirement import lacks
from c10d_cts.conformance.support import p2p
from c10d_cts.conformance.support.device_call import Patterned
from c10d_cts.conformance.support.kernels.device import Kernels
from c10d_cts.conformance.support.kernels.pattern import Pattern
from c10d_cts.conformance.timing import figures
from c10d_cts.conformance.timing.settings import Settings
from c10d_cts.conformance.timing.stopwatch import Stopwatch
from c10d_cts.fixtures.worker.rank import Rank
from c10d_cts.fixtures.world import World

_FLOAT_BYTES = 4
_MESSAGES, _MESSAGE_BYTES = 16, 4096
_OVERLAP_BYTES, _KERNEL_BYTES, _HOST_BYTES = 256 << 20, 1 << 30, 16 << 20
_CALLS = 3
_HEAD_START_SECONDS = 0.002

Samples = dict[str, list[float]]


def batching(world: World, settings: Settings) -> Iterator[dict[str, Any]]:
    if world.size == 1:
        lacks("one rank has nobody to send to")
    rows = _rows(world.run(_time_batching, settings.cycles), _MESSAGES * _MESSAGE_BYTES)
    batch, single = rows.values()
    batch["figures"] = {"speedup": round(single["median_us"] / batch["median_us"], 3)}
    yield from rows.values()


def overlap(world: World, settings: Settings) -> Iterator[dict[str, Any]]:
    sizes, samples = zip(*world.run(_time_overlap, settings), strict=True)
    rows = _rows(list(samples), sizes[0])
    hidden = figures.hidden_share(*(row["median_us"] for row in rows.values()))
    rows["overlap_both"]["figures"] = {"hidden": hidden}
    yield from rows.values()


def kernels(world: World, settings: Settings) -> Iterator[dict[str, Any]]:
    size, samples = world.run(_time_kernels, settings)[0]
    rows = _rows([samples], size)
    # A copy reads and writes each byte. A fill only writes it, and a check only reads it.
    copy = 2 * size / rows["kernel_copy"]["median_us"] / 1000
    for name, row in rows.items():
        traffic = copy if name == "kernel_copy" else size / row["median_us"] / 1000
        row["shared_device"] = False  # One rank ran, and the others waited.
        row["figures"] = {"traffic_gbs": round(traffic, 2), "of_copy": round(traffic / copy, 3)}
        if name.endswith("_triton"):
            plain = rows[name.replace("_triton", "_plain")]["median_us"]
            row["figures"]["times_plain"] = round(plain / row["median_us"], 2)
    yield from rows.values()


def _rows(ranks: list[Samples], size: int) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "op": name,
            "bytes": size,
            "wrong": 0,
            **figures.times(list(zip(*(own[name] for own in ranks), strict=True))),
        }
        for name in ranks[0]
    }


def _in_turn(
    time: Callable[[Callable[[], object], int], float],
    ways: Mapping[str, Callable[[], object]],
    cycles: int,
) -> Samples:
    samples: Samples = {name: [] for name in ways}
    for _ in range(1 + cycles):
        for name, call in ways.items():
            samples[name].append(time(call, _CALLS))
    return {name: warm for name, (_, *warm) in samples.items()}


def _floats(rank: Rank, settings: Settings, on_hardware: int) -> int:
    limit = _HOST_BYTES if Stopwatch(rank).accelerator.runs_on_host else on_hardware
    return max(1, min(limit, settings.sizes[-1]) // _FLOAT_BYTES)


def _time_batching(rank: Rank, cycles: int) -> Samples:
    routes = p2p.ring(range(rank.world_size)) * _MESSAGES
    messages = p2p.local_messages(rank, routes, shape=[_MESSAGE_BYTES // _FLOAT_BYTES])
    others = p2p.local_messages(rank, routes, len(routes), shape=[_MESSAGE_BYTES // _FLOAT_BYTES])
    ways: dict[str, Callable[[], object]] = {
        "p2p_batched": lambda: p2p.finish(dist.batch_isend_irecv([m.op() for m in messages]), []),
        "p2p_single": lambda: p2p.finish([m.start() for m in others], []),
    }
    samples = _in_turn(Stopwatch(rank).together, ways, cycles)
    p2p.finish([], messages + others)
    return samples


def _time_overlap(rank: Rank, settings: Settings) -> tuple[int, Samples]:
    watch, count = Stopwatch(rank), _floats(rank, settings, _OVERLAP_BYTES)
    reduction = Patterned(rank, "all_reduce", count)
    reduction.run()
    side = 192 if watch.accelerator.runs_on_host else 2048
    left, right, product = (torch.randn(side, side, device=rank.device) for _ in range(3))

    def multiply(times: int = 1) -> None:
        for _ in range(times):
            torch.matmul(left, right, out=product)

    # As much compute as communication, so that all of either could hide behind the other.
    first = _in_turn(watch.together, {"reduce": reduction.call, "multiply": multiply}, 3)
    ratio = statistics.median(first["reduce"]) / statistics.median(first["multiply"])
    times = max(1, round(max(rank.sync(ratio))))

    def both() -> None:
        works = reduction.start()
        multiply(times)
        p2p.finish(works, [])

    ways = {
        "overlap_all_reduce": reduction.call,
        "overlap_matmul": lambda: multiply(times),
        "overlap_both": both,
    }
    samples = _in_turn(watch.together, ways, settings.cycles)
    reduction.fill(salt=1)
    both()
    reduction.assert_right(reduction.check(), "beside a matmul")
    return count * _FLOAT_BYTES, samples


def _time_kernels(rank: Rank, settings: Settings) -> tuple[int, Samples]:
    if rank.index != 0:
        return 0, {}
    count = _floats(rank, settings, _KERNEL_BYTES)
    source, target = (torch.zeros(count, device=rank.device) for _ in range(2))
    (pattern,) = Pattern.of_ranks(rank.seed, source.dtype, 1)
    kinds = {each.name: each for each in (Kernels(rank.device, False), Kernels(rank.device))}
    ways: dict[str, Callable[[], object]] = {"kernel_copy": lambda: target.copy_(source)}
    for name, kind in kinds.items():
        ways[f"kernel_fill_{name}"] = lambda kind=kind: kind.fill(source, pattern)  # type: ignore[misc]
        ways[f"kernel_check_{name}"] = lambda kind=kind: kind.check(source, pattern)  # type: ignore[misc]
        source.zero_()
        kind.fill(source, pattern)
        for checker in kinds.values():
            if found := checker.check(source, pattern).describe():
                raise AssertionError(f"{checker.name} check of a {name} fill: {found}")
    watch, best = Stopwatch(rank), Kernels(rank.device)

    def queued(call: Callable[[], object], times: int) -> float:
        if not watch.accelerator.is_host:  # So that the device never waits for Python's launch.
            best.delay(_HEAD_START_SECONDS)
        return watch.mean(call, times)

    return count * _FLOAT_BYTES, _in_turn(queued, ways, settings.cycles)
