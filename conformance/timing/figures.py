"""From the ranks' samples to the figures of a row. Samples are seconds, and figures µs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any

_STRAGGLER_FACTOR = 2
_LEAST_SAMPLES = 5


def microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 2)


def median_us(rounds: Sequence[Sequence[float]]) -> float:
    """`rounds` has every rank's time for each round. As in nccl-tests, ranks are averaged."""
    return microseconds(statistics.median(map(statistics.fmean, rounds)))


def times(rounds: Sequence[Sequence[float]], calls: Sequence[float] = ()) -> dict[str, Any]:
    return {
        "median_us": median_us(rounds),
        "p95_us": microseconds(percentile(calls or [max(ranks) for ranks in rounds], 0.95)),
        "rounds_us": [microseconds(statistics.fmean(ranks)) for ranks in rounds],
        "rank_us": rank_medians(rounds),
    }


def rank_medians(rounds: Sequence[Sequence[float]]) -> list[float]:
    return [microseconds(statistics.median(own)) for own in zip(*rounds, strict=True)]


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[max(0, math.ceil(share * len(samples)) - 1)]


def straggler(rounds: Sequence[Sequence[float]]) -> int | None:
    """The rank whose best time, on arriving last, is far beyond every other rank's usual one."""
    by_rank = list(zip(*rounds, strict=True))
    if len(by_rank) < 2 or len(rounds) < _LEAST_SAMPLES:
        return None
    slowest = max(range(len(by_rank)), key=lambda index: min(by_rank[index]))
    others = max(statistics.median(own) for at, own in enumerate(by_rank) if at != slowest)
    return slowest if min(by_rank[slowest]) > _STRAGGLER_FACTOR * others else None


def hidden_share(first: float, second: float, both: float) -> float:
    """How much of the shorter task vanished when the two ran together."""
    return round(min(1, max(0, (first + second - both) / min(first, second))), 3)
