"""The geometry of the timing plots. The page draws it as SVG, with no script."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from c10d_cts.reports.model import Timing

LEFT, RIGHT, TOP, BOTTOM = 60, 450, 30, 220
_MOST_TICKS = 7
_SMALLEST, _LARGEST = 1e-18, 1e18
_FIELDS = {
    "µs": {"median": "median_us", "p95": "p95_us", "baseline": "baseline_us"},
    "GB/s": {"busbw": "busbw_gbs", "algbw": "algbw_gbs"},
}

Tick = tuple[float, str]
Points = list[tuple[float, float]]
Scale = Callable[[float], float]


class Line(NamedTuple):
    name: str
    style: int
    points: Points


class Plot(NamedTuple):
    unit: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def plots(sweeps: Sequence[tuple[str, Sequence[Timing]]]) -> list[Plot]:
    """Time, and bandwidth, against size. Each named sweep is a line, and a lone one shows more."""
    found = []
    for unit, fields in _FIELDS.items():
        if len(sweeps) == 1:
            title = unit
            series = [(name, _points(sweeps[0][1], field)) for name, field in fields.items()]
        else:
            what, field = next(iter(fields.items()))
            title = f"{what}, {unit}"
            series = [(name, _points(rows, field)) for name, rows in sweeps]
        found.append(_plot(title, series))
    return [plot for plot in found if plot]


def _points(rows: Sequence[Timing], field: str) -> Points:
    pairs = ((row.bytes, getattr(row, field) or 0) for row in rows)
    return [pair for pair in pairs if all(_SMALLEST < value < _LARGEST for value in pair)]


def _plot(unit: str, series: Sequence[tuple[str, Points]]) -> Plot | None:
    """None if there is no figure."""
    everything = [point for _, points in series for point in points]
    if not everything:
        return None
    sizes, values = zip(*everything, strict=True)
    x, x_ticks = _logarithmic(sizes, 2, LEFT, RIGHT, _size_label)
    if unit.endswith("µs"):
        y, y_ticks = _logarithmic(values, 10, BOTTOM, TOP, lambda value: f"{value:g}")
    else:
        y, y_ticks = _linear(max(values))
    lines = [
        Line(name, style, [(x(a), y(b)) for a, b in points])
        for style, (name, points) in enumerate(series)
        if points
    ]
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
