"""`--minutes`: interrupting pytest when the time is up, and killing what does not end by itself."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

import psutil
import pytest

# pytest-timeout owns SIGALRM and the process's one timer.
_SIGNAL = signal.SIGUSR2
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.02


class TimeLimit:
    """A pytest plugin, for the process that writes the report."""

    def __init__(self, ends_at: float) -> None:
        """`ends_at` is on the clock of `time.monotonic`."""
        self.expired = False
        self._ends_at = ends_at
        self._may_interrupt = True
        self._over = threading.Event()
        self._callers = set(psutil.Process().children())

    @contextlib.contextmanager
    def enforced(self) -> Iterator[None]:
        previous = signal.signal(_SIGNAL, self._interrupt)
        watcher = threading.Thread(target=self._watch, name="c10d-cts time limit", daemon=True)
        try:
            watcher.start()
            yield
        finally:
            self._may_interrupt = False
            self._over.set()
            watcher.join()
            signal.signal(_SIGNAL, previous)
            if self.expired:
                self._kill_descendants()

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._may_interrupt = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Iterator[None]:
        self._may_interrupt = False  # The report is about to be written.
        yield

    def _interrupt(self, *_: object) -> None:
        if self._may_interrupt:
            raise KeyboardInterrupt("the lane's time is up")

    def _watch(self) -> None:
        main = threading.main_thread().ident
        assert main is not None
        seconds = self._ends_at - time.monotonic()
        # Repeated, since a KeyboardInterrupt is lost if it is raised in a finalizer.
        while not self._over.wait(seconds):
            signal.pthread_kill(main, _SIGNAL)
            if self.expired:
                self._kill_descendants()
            self.expired, seconds = True, _GRACE_SECONDS

    def _kill_descendants(self) -> None:
        """All are stopped first, so that none starts another, or reports a peer's death."""
        stopped: set[psutil.Process] = set()
        while found := self._descendants() - stopped:
            stopped |= found
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.suspend()
        for process in stopped:
            with contextlib.suppress(psutil.Error):
                process.kill()
        # A rank that a driver holds can outlast SIGKILL. Each is reaped by whoever started it.
        patience = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_alive, stopped)) and time.monotonic() < patience:
            time.sleep(_POLL_SECONDS)

    def _descendants(self) -> set[psutil.Process]:
        """Without those that a caller of `cli.main` had already started."""
        found = set(psutil.Process().children()) - self._callers
        for child in list(found):
            with contextlib.suppress(psutil.Error):
                found.update(child.children(recursive=True))
        return found


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
