"""Holding timings against those of an earlier report."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Literal

from c10d_cts.reports.model import Column, Timing

LEAST_ROUNDS = 5
_LEAST_SLOWDOWN = 1.25
_RULED_OUT = 2
"""A row is called the same only if its noise could not hide a slowdown of so much."""
_MOST_LOAD = 0.5
"""Beyond this, a baseline has timed the scheduler's queue, in which any slowdown can hide."""
_MOST_DRIFT = 2
"""A host that has slowed down by more is too unlike the baseline's to excuse anything."""
_NOISE_MULTIPLE = 2
_ATTEMPTS, _CONVICTING_ATTEMPTS = 5, 3

Verdict = Literal["same", "slower", "unsure"]


class BaselineError(ValueError):
    """The baseline cannot be used. The message is one line."""


class Baseline:
    def __init__(self, path: Path) -> None:
        """Raises BaselineError."""
        self.path = path / "report.json" if path.is_dir() else path
        self._rows = {_key(row): row for row in _read(self.path) if row.median_us is not None}
        if not self._rows:
            raise BaselineError(f"the baseline {self.path} has no timings")
        if any(len(row.rounds_us) < LEAST_ROUNDS for row in self._rows.values()):
            raise BaselineError(
                f"the baseline {self.path} has under {LEAST_ROUNDS} rounds: its noise is unknown"
            )

    def check_hardware(self, column: Column, hardware: str) -> None:
        """Raises BaselineError. Other drivers and libraries are welcome: they are the point."""
        for row in self._rows.values():
            if row.device == column.device and row.hardware != hardware:
                raise BaselineError(
                    f"the baseline {self.path} is from other hardware: {row.hardware!r}, "
                    f"and this is {hardware!r}"
                )

    def confirm(
        self, rows: Sequence[Timing], measure_again: Callable[[list[Timing]], list[Timing]]
    ) -> list[Timing]:
        """Measure the doubtful rows again. Of each row's attempts, the one that decides is kept."""
        attempts = {_key(row): [row] for row in rows}
        for _ in range(_ATTEMPTS - 1):
            doubtful = {key: own[0] for key, own in attempts.items() if not self._deciding(own)}
            if not doubtful:
                break
            for row in measure_again(list(doubtful.values())):
                if _key(row) in doubtful:
                    attempts[_key(row)].append(row)
        return [self._deciding(own) or self._undecided(own) for own in attempts.values()]

    def judge(self, rows: Sequence[Timing]) -> list[Timing]:
        return compare(list(self._rows.values()), rows)

    def problems(self, judged: Sequence[Timing]) -> list[str]:
        """What fails the run."""
        found = [
            f"{row.op} at {row.bytes} bytes on {row.column.label} is slower than the baseline: "
            f"{row.median_us:g} us against {row.baseline_us:g} us"
            for row in judged
            if row.slower
        ]
        timed = {old.sweep for old in self._rows.values()}
        found += [
            f"{row.op} on {row.column.label} has times in the baseline, and is now {row.status}"
            for row in judged
            if row.median_us is None and row.sweep in timed
        ]
        unsure = [row.unsure for row in judged if row.baseline_us is not None]
        if not unsure:
            found.append(f"no timing of this run is in the baseline {self.path}")
        elif 2 * sum(unsure) > len(unsure):
            found.append(
                f"{sum(unsure)} of {len(unsure)} rows were too noisy to judge against the "
                "baseline: take both runs on a quieter host"
            )
        return found

    def _deciding(self, attempts: Sequence[Timing]) -> Timing | None:
        """Noise only slows a row down, so one good attempt clears it. A slowdown must repeat."""
        latest = attempts[-1]
        old = self._rows.get(_key(latest))
        if old is None or not _comparable(old, latest) or _was_crowded(old):
            return latest
        if verdict(old, latest) == "same":
            return latest
        slower = [row for row in attempts if verdict(old, row) == "slower"]
        if len(slower) < _CONVICTING_ATTEMPTS:
            return None
        return min(slower, key=lambda row: _ratio(old, row))

    def _undecided(self, attempts: Sequence[Timing]) -> Timing:
        old = self._rows[_key(attempts[0])]
        return min(attempts, key=lambda row: (verdict(old, row) == "slower", _ratio(old, row)))


def compare(old: Sequence[Timing], new: Sequence[Timing]) -> list[Timing]:
    """`new`, with `baseline_us`, `slower` and `unsure` set on the rows that `old` has too."""
    earlier = {_key(row): row for row in old}
    sweeps: dict[Hashable, list[tuple[Timing, Timing]]] = {}
    for row in sorted(new, key=lambda row: row.bytes):
        if (before := earlier.get(_key(row))) and _comparable(before, row):
            sweeps.setdefault(row.sweep, []).append((before, row))
    judged = {
        id(row): dataclasses.replace(
            row, baseline_us=before.median_us, slower=found == "slower", unsure=found == "unsure"
        )
        for sweep in sweeps.values()
        for (before, row), found in zip(sweep, _verdicts_of_sweep(sweep), strict=True)
    }
    unjudged = {"baseline_us": None, "slower": False, "unsure": False}
    return [judged.get(id(row)) or dataclasses.replace(row, **unjudged) for row in new]  # type: ignore[arg-type]


def verdict(old: Timing, new: Timing, margin: float = 1) -> Verdict:
    if _was_crowded(old):
        return "unsure"
    ratio = _ratio(old, new)
    noise = math.exp(_NOISE_MULTIPLE * math.hypot(_noise(old.rounds_us), _noise(new.rounds_us)))
    median, drift = statistics.median(new.rounds_us), _drift(old, new)
    unexplained = ratio * drift if drift > _MOST_DRIFT else ratio
    if unexplained <= _LEAST_SLOWDOWN * noise and unexplained * noise < _RULED_OUT:
        return "same"
    surely = ratio * min(min(new.rounds_us) / median, 1 / noise)
    if not (old.control_us and new.control_us):
        # Ranks in step advance only while both ends have a core, so others' load counts twice.
        surely *= (1 - new.other_load) ** 2
    return "slower" if surely > _LEAST_SLOWDOWN * margin else "unsure"


def _verdicts_of_sweep(sweep: Sequence[tuple[Timing, Timing]]) -> list[Verdict]:
    """Among hundreds of rows, a baseline has a lucky one. It takes a neighbour, or a margin."""
    alone = [verdict(*pair) for pair in sweep]
    if len(sweep) == 1 and sweep[0][1].count is not None:  # The one size that was asked for.
        return alone
    padded = ["same", *alone, "same"]
    return [
        verdict(*pair, margin=1 if "slower" in (padded[at], padded[at + 2]) else _LEAST_SLOWDOWN)
        for at, pair in enumerate(sweep)
    ]


def _ratio(old: Timing, new: Timing) -> float:
    """Of the medians, less what the host's drift explains."""
    return statistics.median(new.rounds_us) / statistics.median(old.rounds_us) / _drift(old, new)


def _drift(old: Timing, new: Timing) -> float:
    """How much slower the host alone has made the new row. A faster host counts only by half."""
    control = new.control_us / old.control_us if old.control_us and new.control_us else 1
    return max(control, math.sqrt(control))


def _noise(rounds: Sequence[float]) -> float:
    """The median distance of a round from the median, as a logarithm."""
    middle = statistics.median(rounds)
    return statistics.median(abs(math.log(each / middle)) for each in rounds)


def _was_crowded(row: Timing) -> bool:
    runs_on_host = row.control_us > 0
    return runs_on_host and row.other_load > _MOST_LOAD


def _comparable(old: Timing, new: Timing) -> bool:
    return old.hardware == new.hardware and all(
        len(row.rounds_us) >= LEAST_ROUNDS and _is_sane(row) for row in (old, new)
    )


def _is_sane(row: Timing) -> bool:
    times = [*row.rounds_us, row.control_us or 1, 1 if row.median_us is None else row.median_us]
    return all(0 < each < math.inf for each in times)


def _key(row: Timing) -> Hashable:
    return row.sweep, row.bytes, row.dtype, row.redop, row.root, row.graph, row.shared_device


def _read(path: Path) -> list[Timing]:
    from c10d_cts.reports.storage import loading  # A run without a baseline needs none of this.

    try:
        rows = loading.load(path).report.timings
    except loading.ReportError as error:
        raise BaselineError(f"cannot read the baseline: {error}") from None
    for row in rows:
        if not _is_sane(row):
            problem = f"{row.op} has a time that is not above zero"
            raise BaselineError(f"the baseline {path} is not a report: {problem}")
    return rows
