"""Holding timings against those of an earlier report."""

from __future__ import annotations

import dataclasses
import json
import math
import statistics
from collections.abc import Hashable, Sequence
from pathlib import Path

from c10d_cts.reports.model import FORMAT, Column, Timing

LEAST_ROUNDS = 5
_LEAST_SLOWDOWN = 1.25
_NOISE_MULTIPLE = 2


class BaselineError(ValueError):
    """The baseline cannot be used. The message is one line."""


class Baseline:
    def __init__(self, path: Path) -> None:
        """Raises BaselineError."""
        self._path = path / "report.json" if path.is_dir() else path
        self._rows = {_key(row): row for row in _read(self._path) if row.median_us is not None}
        if not self._rows:
            raise BaselineError(f"the baseline {self._path} has no timings")
        if any(len(row.rounds_us) < LEAST_ROUNDS for row in self._rows.values()):
            raise BaselineError(
                f"the baseline {self._path} has under {LEAST_ROUNDS} rounds: its noise is unknown"
            )

    def check_hardware(self, column: Column, hardware: str) -> None:
        """Raises BaselineError. Other drivers and libraries are welcome: they are the point."""
        for row in self._rows.values():
            if row.device == column.device and row.hardware != hardware:
                raise BaselineError(
                    f"the baseline {self._path} is from other hardware: {row.hardware!r}, "
                    f"and this is {hardware!r}"
                )

    def judge(self, rows: Sequence[Timing]) -> list[Timing]:
        """Set `baseline_us` and `slower` on the rows that the baseline has too."""
        pairs = {
            _key(row): (old, row)
            for row in rows
            if row.median_us is not None and (old := self._rows.get(_key(row)))
        }
        sweeps: dict[Hashable, list[tuple[Timing, Timing]]] = {}
        for old, row in sorted(pairs.values(), key=lambda pair: pair[1].bytes):
            sweeps.setdefault((row.column, row.op, row.world_size), []).append((old, row))
        judged = {}
        for sweep in sweeps.values():
            for (old, row), slower in zip(sweep, _slower_sizes(sweep), strict=True):
                judged[_key(row)] = dataclasses.replace(
                    row, baseline_us=old.median_us, slower=slower
                )
        return [judged.get(_key(row), row) for row in rows]

    def problems(self, judged: Sequence[Timing]) -> list[str]:
        """What fails the run."""
        found = [
            f"{row.op} at {row.bytes} bytes on {row.column.label} is slower than the baseline: "
            f"{row.median_us:g} us against {row.baseline_us:g} us"
            for row in judged
            if row.slower
        ]
        timed = {(old.column, old.op, old.world_size) for old in self._rows.values()}
        found += [
            f"{row.op} on {row.column.label} has times in the baseline, and is now {row.status}"
            for row in judged
            if row.median_us is None and (row.column, row.op, row.world_size) in timed
        ]
        if all(row.baseline_us is None for row in judged):
            found.append(f"no timing of this run is in the baseline {self._path}")
        return found


def excess(old: Timing, new: Timing) -> float:
    """Above 1 when even the best new round is too slow, and the medians differ beyond noise."""
    limit = statistics.median(old.rounds_us) * _LEAST_SLOWDOWN * _host_factor(old, new)
    noise = math.exp(_NOISE_MULTIPLE * math.hypot(_noise(old.rounds_us), _noise(new.rounds_us)))
    return min(*new.rounds_us, statistics.median(new.rounds_us) / noise) / limit


def _slower_sizes(sweep: Sequence[tuple[Timing, Timing]]) -> list[bool]:
    """Among hundreds of rows, one strays by chance. It needs a neighbour, or a wider margin."""
    excesses = [excess(*pair) for pair in sweep]
    if len(sweep) == 1 and sweep[0][1].count is not None:  # The one size that was asked for.
        return [excesses[0] > 1]
    padded = [0, *excesses, 0]
    return [
        own > _LEAST_SLOWDOWN or min(own, max(padded[at], padded[at + 2])) > 1
        for at, own in enumerate(excesses)
    ]


def _host_factor(old: Timing, new: Timing) -> float:
    """How much slower the host alone may have made the new row."""
    pace = new.pace_us / old.pace_us if old.pace_us and new.pace_us else 1
    if pace < 1:  # A faster core speeds up only part of an op on the CPU, and none on a device.
        pace = math.sqrt(pace) if new.device == "cpu" else 1
    # Ranks in step advance only while both ends have a core, so others' load counts twice.
    return pace / max(1 - new.other_load, 0.01) ** 2


def _noise(rounds: Sequence[float]) -> float:
    """The median distance of a round from the median, as a logarithm."""
    middle = statistics.median(rounds)
    return statistics.median(abs(math.log(each / middle)) for each in rounds)


def _key(row: Timing) -> Hashable:
    form = (row.dtype, row.redop, row.root, row.graph, row.shared_device)
    return row.column, row.op, row.world_size, row.bytes, form


def _read(path: Path) -> list[Timing]:
    known = {field.name for field in dataclasses.fields(Timing)}
    try:
        report = json.loads(path.read_bytes())
        if report["format"] != FORMAT:
            raise ValueError(f"its format is {report['format']!r}, not {FORMAT}")
        rows = [Timing(**{k: v for k, v in row.items() if k in known}) for row in report["timings"]]
        for row in rows:
            hash(_key(row))
            times = [
                *row.rounds_us,
                row.pace_us or 1,
                *([] if row.median_us is None else [row.median_us]),
            ]
            if not all(0 < each < math.inf for each in times):
                raise ValueError(f"{row.op} has a time that is not above zero")
    except OSError as error:
        raise BaselineError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BaselineError(f"the baseline {path} is not a report: {error!r}") from None
    return rows
