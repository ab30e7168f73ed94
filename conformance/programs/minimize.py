"""From one failure to the smallest program that shows it, and how often that does."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.fresh_runs import Failure, FreshRunner
from c10d_cts.conformance.programs.model import Program
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.programs.shrinking import shrink
from c10d_cts.fixtures.verdicts.failures import RankFailure

_SURE_DELAY = 0.05
"""Long enough that a late rank is late on every run."""
_MOST_RUNS = 200
_ENOUGH_FAILURES = 5


@dataclass(frozen=True)
class Find:
    program: Program
    failure: Failure
    failures: int
    runs: int
    remark: str = ""

    @property
    def runs_to_show(self) -> int:
        """So many runs in a row will hardly all pass."""
        return 1 if self.failures == self.runs else math.ceil(10 * self.runs / self.failures)

    def __str__(self) -> str:
        headline, _, verdict = str(self.failure.error).partition("\n")
        program = self.program
        how_often = f"{self.failures} of {self.runs} runs"
        if self.failures < self.runs:
            how_often += f" ({self.failures / self.runs:.1%})"
        intro = f"This program on {program.size} rank(s) failed in {how_often}. {self.remark}"
        return "\n".join([headline, "", intro.rstrip(), *program.lines(), verdict])


class Found(RankFailure):
    """A generated program failed."""

    def __init__(self, find: Find) -> None:
        super().__init__(str(find), find.failure.error.verdict)
        self.find = find


class Minimizer:
    def __init__(self, fresh_runner: FreshRunner, steering: Steering, seconds: float) -> None:
        """A hang takes one full deadline more than these seconds."""
        self._fresh_runner = fresh_runner
        self._steering = steering
        self._seconds = seconds
        self._end = monotonic() + seconds

    def of(self, program: Program, failure: Failure, history: Sequence[Program] = ()) -> Find:
        """`history` is what the ranks ran before. The failure came under a full deadline."""
        runs = 1
        for way, repeats in self._ways(program, history):
            if self._left() <= 0:
                return Find(program, failure, 1, runs, "There was no time to shrink it.")
            until = monotonic() + self._seconds / 5
            before = self._fresh_runner.passes
            again = self._fresh_runner.attempt(way, runs=repeats, until=until)
            if again and len(way.ops) > len(program.ops):  # A longer one has more luck, too.
                again = self._fresh_runner.attempt(way)
            if again and again.symptom == failure.symptom:
                return self._smallest(way, again) or Find(program, failure, 1, runs)
            runs += (self._fresh_runner.passes - before) * (way.ops == program.ops)
        return Find(program, failure, 1, runs, "It did not fail again, so it is not shrunk.")

    def of_first(self, suspects: Sequence[Program]) -> Find | None:
        """Of the first of these programs that fails at all."""
        for program in suspects:
            if self._left() > 0 and (failure := self._fresh_runner.attempt(program)):
                return self._smallest(program, failure)
        return None

    def _ways(self, program: Program, history: Sequence[Program]) -> Iterator[tuple[Program, int]]:
        """It may need a later rank, more luck, or what earlier programs have left behind."""

        def after(count: int) -> Program:
            earlier = (op for each in history[-count:] for op in each.with_groups_destroyed().ops)
            return legal(program._replace(ops=(*earlier, *program.ops)), self._steering)

        if any(op.late >= 0 for op in program.ops):
            yield program._replace(delay=max(program.delay, _SURE_DELAY)), 1
        yield program, 1
        if history:
            yield after(2), 1
        yield program, _MOST_RUNS
        for shorter, count in ((2, 16), (16, len(history))):
            if len(history) > shorter:
                yield after(count), 1

    def _smallest(self, program: Program, failure: Failure) -> Find | None:
        """None if it was only a slow machine that made the program seem to hang again."""
        steps = [(program, failure)]
        runs = 1 if failure.run == 1 else min(5 * failure.run, _MOST_RUNS)
        while True:
            self._shrink(steps, runs)
            ran_out = self._left() <= self._seconds / 8
            failures, total = self._rate(*steps[-1])
            if failures < total and runs == 1 and not ran_out:  # Luck has spared some ops.
                runs = min(5 * math.ceil(total / failures), _MOST_RUNS)
                continue
            program, failure = steps[-1]
            if failure.is_hang:
                again = self._fresh_runner.attempt(program, runs=5 * runs, hasty=False)
                if again is None or not again.is_hang:
                    self._fresh_runner.be_more_patient()
                    del steps[len(steps) // 2 :]
                    if steps:
                        continue
                    return None
                failure = again
            remark = "The time for shrinking it ran out." if ran_out else ""
            return Find(program, failure, failures, total, remark)

    def _shrink(self, steps: list[tuple[Program, Failure]], runs: int) -> None:
        program, failure = steps[-1]

        def still_fails(candidate: Program) -> bool:
            # Used ranks would hide a fault that only a group's first calls show.
            again = self._fresh_runner.attempt(candidate, runs=runs, until=self._end, screen=screen)
            if again is None or again.symptom != failure.symptom:
                return False
            steps.append((candidate, again))
            return True

        def has_time() -> bool:
            return self._left() > self._seconds / 8

        blame = failure.blame
        screen = True
        program = shrink(program, still_fails, self._steering, has_time, blame and blame.at)
        if len(program.ops) > 1:
            screen = False
            shrink(program, still_fails, self._steering, has_time, only_ops=True)

    def _rate(self, program: Program, failure: Failure) -> tuple[int, int]:
        failures, runs = 1, failure.run
        until = monotonic() + max(min(self._left(), self._seconds / 6), 0)
        while failures < _ENOUGH_FAILURES * (1 if failures == runs else 2) and monotonic() < until:
            before = self._fresh_runner.passes
            again = self._fresh_runner.attempt(program, runs=_MOST_RUNS, until=until)
            failures += again is not None
            runs += self._fresh_runner.passes - before + (again is not None)
            if again is None:
                break
        return failures, runs

    def _left(self) -> float:
        return self._end - monotonic()
