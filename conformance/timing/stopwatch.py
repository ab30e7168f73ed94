"""Timing calls on one rank: by device events where there is a device."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable

from c10d_cts.backends.accelerator import Accelerator
from c10d_cts.conformance.support.ordering import barrier
from c10d_cts.fixtures.worker.rank import Rank


@functools.cache
def _forbid_preemption_on_waking() -> None:
    """A transport's thread that wakes, displaces a lock's holder and spins, costs a time slice.

    With few cores, those milliseconds would bury every smaller figure.
    """
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # The thread has ended, or a sandbox refuses.
            os.sched_setscheduler(int(thread), os.SCHED_BATCH, os.sched_param(0))


class Stopwatch:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self.accelerator = Accelerator(rank.device)
        if self.accelerator.is_host:
            _forbid_preemption_on_waking()

    def line_up(self) -> None:
        self.accelerator.synchronize()
        barrier(self._rank)
        self.accelerator.synchronize()

    def mean(self, call: Callable[[], object], times: int = 1) -> float:
        """Seconds for each of so many calls, back to back."""
        start = self.accelerator.mark()
        for _ in range(times):
            call()
        return self.accelerator.seconds_between(start, self.accelerator.mark()) / times

    def each(self, call: Callable[[], object], times: int) -> list[float]:
        marks = [self.accelerator.mark()]
        for _ in range(times):
            call()
            marks.append(self.accelerator.mark())
        return [self.accelerator.seconds_between(*pair) for pair in itertools.pairwise(marks)]

    def together(self, call: Callable[[], object], times: int = 1) -> float:
        self.line_up()
        return self.mean(call, times)
