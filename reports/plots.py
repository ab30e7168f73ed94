"""The geometry of the timing plots. The page draws it as SVG, with no script."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from c10d_cts.reports.model import Timing

LEFT, RIGHT, TOP, BOTTOM = 60, 450, 30, 220
_MOST_TICKS = 7

Tick = tuple[float, str]
Scale = Callable[[float], float]


class Line(NamedTuple):
    name: str
    points: list[tuple[float, float]]


class Plot(NamedTuple):
    unit: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def plots(rows: Sequence[Timing]) -> list[Plot]:
    """Time, and bandwidth, against size. A plot with no figure is left out."""
    found = (
        _plot(rows, "µs", {"median": "median_us", "p95": "p95_us", "baseline": "baseline_us"}),
        _plot(rows, "GB/s", {"busbw": "busbw_gbs", "algbw": "algbw_gbs"}),
    )
    return [plot for plot in found if plot]


def _plot(rows: Sequence[Timing], unit: str, fields: dict[str, str]) -> Plot | None:
    series = {
        name: points
        for name, field in fields.items()
        if (points := [(r.bytes, getattr(r, field)) for r in rows if r.bytes and getattr(r, field)])
    }
    if not series:
        return None
    sizes, values = zip(*(point for points in series.values() for point in points), strict=True)
    x, x_ticks = _logarithmic(sizes, 2, LEFT, RIGHT, _size_label)
    if unit == "µs":
        y, y_ticks = _logarithmic(values, 10, BOTTOM, TOP, lambda value: f"{value:g}")
    else:
        y, y_ticks = _linear(max(values))
    lines = [Line(name, [(x(a), y(b)) for a, b in points]) for name, points in series.items()]
    return Plot(unit, lines, x_ticks, y_ticks)


def _logarithmic(
    values: Sequence[float], base: int, start: int, end: int, label: Callable[[float], str]
) -> tuple[Scale, list[Tick]]:
    low = math.floor(math.log(min(values), base) + 1e-9)
    high = max(low + 1, math.ceil(math.log(max(values), base) - 1e-9))

    def scale(value: float) -> float:
        return round(start + (end - start) * (math.log(value, base) - low) / (high - low), 1)

    powers = range(low, high + 1, math.ceil((high - low) / _MOST_TICKS))
    return scale, [(scale(base**power), label(base**power)) for power in powers]


def _linear(largest: float) -> tuple[Scale, list[Tick]]:
    unit = 10.0 ** math.floor(math.log10(largest / _MOST_TICKS))
    step = next(unit * n for n in (1, 2, 5, 10) if largest <= unit * n * _MOST_TICKS)
    steps = math.ceil(largest / step)

    def scale(value: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * value / (steps * step), 1)

    return scale, [(scale(n * step), f"{n * step:g}") for n in range(steps + 1)]


def _size_label(size: float) -> str:
    power = min(3, int(math.log2(size)) // 10)
    return f"{size / 1024**power:g}{' KMG'[power]}".strip()
