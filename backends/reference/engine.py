"""The progress thread of one group. Each op is a coroutine on its event loop."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeAlias

import torch
import torch.distributed as dist

from c10d_cts.backends.reference.network import Network

# A receive gives the rank that it heard from; other ops give None.
Job: TypeAlias = Callable[[], Awaitable[int | None]]
Outcome: TypeAlias = Future[int | None]


class GroupDestroyedError(dist.DistBackendError):
    """The group was destroyed under an op: the caller's doing, unlike other errors."""


class StrandedError(dist.DistBackendError):
    """An op outlasted its timeout, or lost its peer."""


class Engine:
    """Runs jobs in the background, starting them in the order given.

    A timeout stops the engine for good, as an abort does: the ranks no longer agree on which op
    comes next, so going on could pair the wrong messages.
    """

    def __init__(self, label: str, network: Network) -> None:
        self._label = label
        self._network = network
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._callback_threads: list[threading.Thread] = []
        self._lock = threading.Lock()  # guards the two fields below
        self._unfinished: dict[Outcome, str] = {}
        self._stopped_by: dist.DistBackendError | None = None
        self._thread = threading.Thread(target=self._run, name=f"{label}-progress", daemon=True)
        self._thread.start()
        # A thread still inside torch when the interpreter ends would crash the process.
        atexit.register(self.destroy)

    def submit(self, name: str, job: Job, timeout: timedelta | None) -> Outcome:
        outcome: Outcome = Future()
        with self._lock:
            if self._stopped_by is not None:
                raise self._failure(name, self._stopped_by)
            self._unfinished[outcome] = name
            self._loop.call_soon_threadsafe(self._start, name, job, timeout, outcome)
        return outcome

    @contextmanager
    def deadline(self, activity: str, timeout: timedelta | None) -> Iterator[None]:
        """Inside a job, stop the engine if the block outlasts `timeout`."""
        if timeout is None:
            yield
            return
        seconds = timeout.total_seconds()
        timer = self._loop.call_later(seconds, self._expire, activity, seconds)
        try:
            yield
        finally:
            timer.cancel()

    async def until_done(self, outcome: Outcome) -> None:
        """Inside a job, wait for another job of this engine."""
        done = asyncio.Event()
        outcome.add_done_callback(lambda _: done.set())
        await done.wait()

    def run_callback(self, callback: Callable[[], None]) -> None:
        """Give a user's callback a thread of its own, since it may wait for another op."""
        thread = threading.Thread(target=callback, name=f"{self._label}-callback", daemon=True)
        thread.start()
        self._callback_threads = [
            *filter(threading.Thread.is_alive, self._callback_threads),
            thread,
        ]

    def settle(self) -> None:
        """If the engine is stopping, wait until it has failed every job."""
        if self._stopped_by is not None:
            self._thread.join()

    def abort(self) -> None:
        """Fail every unfinished and later job, and release the thread and the sockets."""
        self._stop_and_join(dist.DistBackendError("the process group was aborted"))

    def destroy(self) -> None:
        self._stop_and_join(GroupDestroyedError("the process group was destroyed"))
        for thread in self._callback_threads:
            if thread is not threading.current_thread():
                thread.join()

    def _stop_and_join(self, reason: dist.DistBackendError) -> None:
        self._stop(reason)
        self._thread.join()
        atexit.unregister(self.destroy)

    def _stop(self, reason: dist.DistBackendError) -> None:
        with self._lock:
            if self._stopped_by is None:
                self._stopped_by = reason
                self._loop.call_soon_threadsafe(self._stopping.set)

    def _expire(self, activity: str, seconds: float) -> None:
        ranks = self._network.awaited_ranks()
        reason = f"{activity} timed out after {seconds:g} s, waiting for group ranks {ranks}"
        self._stop(StrandedError(reason))

    def _failure(self, name: str, cause: Exception) -> dist.DistBackendError:
        kind = type(cause) if isinstance(cause, dist.DistBackendError) else dist.DistBackendError
        if isinstance(cause, ConnectionError):
            kind = StrandedError
        return kind(f"{self._label}: {name} failed on group rank {self._network.rank}: {cause}")

    def _run(self) -> None:
        # Results are written behind autograd's back, and into inference tensors too.
        with torch.inference_mode():
            self._loop.run_until_complete(self._serve_until_stopped())
        self._network.close()
        self._loop.close()
        assert self._stopped_by is not None
        for outcome in list(self._unfinished):
            self._finish(outcome, self._stopped_by)

    async def _serve_until_stopped(self) -> None:
        serving = self._loop.create_task(self._serve_network())
        await self._stopping.wait()
        serving.cancel()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _serve_network(self) -> None:
        try:
            await self._network.serve()
        except Exception as error:
            self._stop(dist.DistBackendError(f"the transport broke: {error!r}"))

    def _start(self, name: str, job: Job, timeout: timedelta | None, outcome: Outcome) -> None:
        task = self._loop.create_task(self._perform(name, job, timeout, outcome))
        self._tasks.add(task)  # the loop holds its tasks only weakly
        task.add_done_callback(self._tasks.discard)

    async def _perform(
        self, name: str, job: Job, timeout: timedelta | None, outcome: Outcome
    ) -> None:
        try:
            with self.deadline(name, timeout):
                result = await job()
        except Exception as error:
            self._finish(outcome, error)
        else:
            self._finish(outcome, result)

    def _finish(self, outcome: Outcome, result: int | Exception | None) -> None:
        with self._lock:
            name = self._unfinished.pop(outcome)
        if isinstance(result, Exception):
            outcome.set_exception(self._failure(name, result))
        else:
            outcome.set_result(result)
