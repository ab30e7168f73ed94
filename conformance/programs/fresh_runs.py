"""Trying a program on ranks that nothing else has used, with a deadline of choice."""

from __future__ import annotations

import collections
import pickle
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import pytest

from c10d_cts.conformance.programs.execution import REFUSED, execute
from c10d_cts.conformance.programs.model import Blame, Program
from c10d_cts.fixtures.verdicts.failures import RankFailure, failure_behind
from c10d_cts.fixtures.world import World

_HASTY_MARGIN = 8
_USUAL_OPS = 10


class Failure(NamedTuple):
    error: RankFailure
    run: int = 1
    """Which of the runs in a row it was."""

    @property
    def symptom(self) -> tuple[str, str]:
        """Two failures with one symptom are taken for one fault."""
        verdict = self.error.verdict
        return verdict.outcome, verdict.raised.type_name if verdict.raised else ""

    @property
    def is_hang(self) -> bool:
        return self.error.verdict.outcome == "hang"

    @property
    def blame(self) -> Blame | None:
        raised = self.error.verdict.raised
        if raised is None or raised.type_name != "AssertionError" or raised.pickled is None:
            return None
        return getattr(pickle.loads(raised.pickled), "blame", None)


class FreshRunner:
    def __init__(self, new_world: Callable[[int, float], World], deadline: float, least: float):
        """`new_world` takes a size and a deadline. No hasty deadline is shorter than `least`."""
        self.passes = 0
        self._new_world = new_world
        self._deadline = deadline
        self._least = least
        self._paces: collections.deque[float] = collections.deque(maxlen=30)
        self._world: World | None = None
        self._key = (0, 0.0)

    def run(self, world: World, program: Program) -> list[int] | Failure:
        """The places of the ops that were refused, or how the program failed."""
        start = monotonic()
        try:
            refused = world.run(execute, program)
        except (Exception, pytest.fail.Exception) as error:
            failure = failure_behind(error)
            if failure is None or failure.verdict.starting:
                raise
            # After a refusal nothing is promised. An async one may also fail a later barrier on
            # some ranks only, which leaves them out of step.
            notes = (note for rank in failure.verdict.ranks for note in rank.notes)
            return sorted({note[REFUSED] for note in notes}) or Failure(failure)
        if any(refused):  # It may leave a batch open, and the next program would get the blame.
            world.close()
        self.passes += 1
        self._paces.append((monotonic() - start) / max(len(program.ops), _USUAL_OPS))
        return sorted({at for places in refused for at in places})

    def attempt(
        self,
        program: Program,
        *,
        runs: int = 1,
        until: float = float("inf"),
        hasty: bool = True,
        screen: bool = False,
    ) -> Failure | None:
        """Run it on new ranks, so many times or until then, or until it fails.

        A `hasty` hang may be only a slow machine. `screen` saves starting ranks: it takes a pass
        on used ones for a pass.
        """
        deadline = self._hasty_deadline(program) if hasty else self._deadline
        size, earlier = self._key
        is_used = screen and size == program.size and earlier >= deadline / 2
        if not is_used:
            self.close()
            self._world, self._key = (
                self._new_world(program.size, deadline),
                (program.size, deadline),
            )
            self._world.run(_nothing)  # So that no pace includes the start.
        assert self._world is not None
        for run in range(1, runs + 1):
            outcome = self.run(self._world, program)
            if isinstance(outcome, Failure):
                self.close()
                if is_used:
                    return self.attempt(program, runs=runs, until=until, hasty=hasty)
                return outcome._replace(run=run)
            if monotonic() > until:
                break
        return None

    def be_more_patient(self) -> None:
        self._least *= 4

    def close(self) -> None:
        if self._world is not None:
            self._world.close()
        self._world, self._key = None, (0, 0.0)

    def _hasty_deadline(self, program: Program) -> float:
        paces = sorted(self._paces)
        pace = paces[len(paces) * 3 // 4] if paces else self._least / _USUAL_OPS
        work = _HASTY_MARGIN * pace * max(len(program.ops), _USUAL_OPS)
        sleep = program.delay * sum(op.late >= 0 for op in program.ops)
        return min(self._deadline, round(max(self._least, work) + sleep, 2))


def _nothing(rank: object) -> None:
    pass
