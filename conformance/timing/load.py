"""How much of the host other processes took while something was being timed."""

from __future__ import annotations

import contextlib
import os
import time

import psutil


class LoadMeter:
    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._began, self._foreign = time.monotonic(), self._foreign_seconds()

    def share(self) -> float:
        """Of our cores' time since the meter was made, from 0 to 1."""
        available = (time.monotonic() - self._began) * len(self._cores)
        return round(min(1, max(0, (self._foreign_seconds() - self._foreign) / available)), 3)

    def _foreign_seconds(self) -> float:
        cores = [t for at, t in enumerate(psutil.cpu_times(percpu=True)) if at in self._cores]
        seconds = sum(t.user + t.nice + t.system + t.steal for t in cores)
        pytest_process = psutil.Process()
        for process in (pytest_process, *pytest_process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds -= sum(process.cpu_times()[:4])  # Its own, and its ended children's.
        return float(seconds)
