"""Running programs on warm ranks until one fails."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.coverage import Coverage
from c10d_cts.conformance.programs.fresh_runs import Failure, FreshRunner
from c10d_cts.conformance.programs.minimize import Find, Found, Minimizer
from c10d_cts.conformance.programs.model import Program
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.requirement import lacks
from c10d_cts.fixtures.world import World

_REMEMBERED = 200


@dataclass
class Search:
    world: World
    fresh_runner: FreshRunner
    steering: Steering
    seed: str
    time_to_shrink: Callable[[], AbstractContextManager[float]]
    coverage: Coverage = field(default_factory=Coverage)
    _history: collections.deque[Program] = field(
        default_factory=lambda: collections.deque(maxlen=_REMEMBERED)
    )

    def check(self, sketches: Iterable[Program]) -> None:
        """Raises `Found` for the first that fails."""
        __tracebackhide__ = True
        for sketch in sketches:
            if find := self.run(sketch):
                raise Found(find)
        if not self.coverage.programs:
            lacks(f"no program ran without a refusal: {', '.join(self.coverage.refused)}")

    def run(self, sketch: Program) -> Find | None:
        program = legal(sketch, self.steering)
        while program.ops:
            outcome = self.fresh_runner.run(self.world, program)
            if isinstance(outcome, Failure):
                self.coverage.add(program)
                history = list(self._history)
                self._history.clear()
                return self._diagnose(program, outcome, history)
            self._history.append(program)
            if not outcome:
                self.coverage.add(program)
                break
            # A refusal voids the checks, so go again without what was refused.
            self.coverage.refused.append(self.steering.avoid_refused(program.ops[outcome[0]]))
            program = legal(program, self.steering)
        return None

    def run_again(self, sketch: Program, runs: int) -> Find | None:
        """A program that has failed before, on new ranks of its own size."""
        program = legal(sketch, self.steering)
        failure = (
            self.fresh_runner.attempt(program, runs=runs, hasty=False) if program.ops else None
        )
        self.coverage.add(program)
        return failure and self._diagnose(program, failure, [])

    def _diagnose(self, program: Program, failure: Failure, history: list[Program]) -> Find:
        with self.time_to_shrink() as seconds:
            find = Minimizer(self.fresh_runner, self.steering, seconds).of(
                program, failure, history
            )
        self.fresh_runner.close()
        return find
