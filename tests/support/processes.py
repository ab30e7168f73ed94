"""Hearing from an inner run while it goes on, and finding what it has left running."""

import contextlib
import os
import select
import time

import psutil

from support.project import BACKSTOP_SECONDS


class Doorbell:
    """A named pipe, to which an inner test writes a line once it has reached some point."""

    def __init__(self, folder):
        os.mkfifo(folder / "doorbell")
        # Open for writing too, so that a writer which comes and goes is no end of file.
        self._file = open(folder / "doorbell", "r+b", buffering=0)  # noqa: SIM115

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()

    def wait(self, process):
        for _ in range(BACKSTOP_SECONDS):
            if select.select([self._file], [], [], 1)[0]:
                return self._file.readline().decode().strip()
            assert process.poll() is None, "the inner run ended before it rang"
        raise TimeoutError("the inner run never rang")


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes, patience=60):
    """Those that do not end. They are killed, so that a failing test leaves nothing either."""
    # Polled, since an orphan may stay a zombie for ever where init does not reap.
    deadline = time.monotonic() + patience
    while (running := list(filter(is_running, processes))) and time.monotonic() < deadline:
        psutil.wait_procs(running, 0.1)
    for process in running:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return running
