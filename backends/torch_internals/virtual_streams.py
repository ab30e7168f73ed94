"""Streams, events and graphs of the virtual accelerator.

A stream is a queue of tasks that a thread works through, so a missing wait is a real race. Only
kernels, events and waits are queued. Any other op first waits for its stream, then runs at once.
"""

import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future

Task = Callable[[], object]


class Stream:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self.capture: Graph | None = None
        self._tasks: collections.deque[Task] = collections.deque()
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._error: Exception | None = None
        _streams.add(self)

    def enqueue(self, task: Task) -> None:
        if self.capture is not None:
            self.capture.add(lambda: current_stream().enqueue(task))
            return
        with self._lock:
            self._tasks.append(task)
            if len(self._tasks) == 1:
                self._worker = threading.Thread(target=self._work, name="stream", daemon=True)
                self._worker.start()

    def query(self) -> bool:
        return not self._tasks

    def synchronize(self) -> None:
        """Raises the first error of a task."""
        if self.capture is not None:
            raise RuntimeError("this operation is not permitted while a stream is capturing")
        with self._lock:
            worker = self._worker
        if worker is not None:
            worker.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        if not event.query():
            self.enqueue(event.reached.result)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def _work(self) -> None:
        while True:
            try:
                self._tasks[0]()
            except Exception as error:
                self._error = self._error or error
            with self._lock:
                self._tasks.popleft()
                if not self._tasks:
                    return


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self.reached: Future[float] = Future()
        self.reached.set_result(0)

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        reached = self.reached = Future()

        def mark() -> None:
            reached.set_result(time.perf_counter())

        mark() if stream.query() else stream.enqueue(mark)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        return self.reached.done()

    def synchronize(self) -> None:
        self.reached.result()

    def elapsed_time(self, end: "Event") -> float:
        """In milliseconds."""
        return 1000 * (end.reached.result() - self.reached.result())


class Graph:
    """What was issued during a capture, which `replay` issues again on the current stream."""

    def __init__(self) -> None:
        self._calls: list[Task] = []

    def add(self, call: Task) -> None:
        self._calls.append(call)

    def replay(self) -> None:
        for call in self._calls:
            call()


_streams: weakref.WeakSet[Stream] = weakref.WeakSet()
DEFAULT_STREAM = Stream()


class _Current(threading.local):
    stream = DEFAULT_STREAM


_current = _Current()


def current_stream(device: object = None) -> Stream:
    return _current.stream


@contextlib.contextmanager
def using(stream: Stream | None) -> Iterator[None]:
    previous = _current.stream
    _current.stream = stream or previous
    try:
        yield
    finally:
        _current.stream = previous


@contextlib.contextmanager
def capturing(graph: Graph) -> Iterator[None]:
    stream = Stream()
    stream.capture = graph
    try:
        with using(stream):
            yield
    finally:
        stream.capture = None


def synchronize(device: object = None) -> None:
    for stream in list(_streams):
        stream.synchronize()
