"""Handing tests to xdist's workers in the lane's order.

xdist's own schedulers give each worker a long stretch of the collection, so the last tests would
start as soon as the first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from c10d_cts.lane.plan import Batch


class BatchScheduling(LoadScheduling):  # type: ignore[misc]
    def __init__(
        self, config: pytest.Config, log: Any, read_batches: Callable[[], Sequence[Batch]]
    ) -> None:
        """`read_batches` is called once the workers have collected."""
        super().__init__(config, log)
        self._read_batches = read_batches
        self.collection: list[str] | None

    def schedule(self) -> None:
        if self.collection is None:
            if not self._check_nodes_have_same_collection():
                return
            self.collection = next(iter(self.node2collection.values()))
            self.pending[:] = range(len(self.collection))
        self.check_schedule()

    def check_schedule(self, node: Any = None, duration: float = 0) -> None:
        """Serves every worker, since the end of an exclusive batch frees them all."""
        if self.collection is None:
            return
        nodes = [each for each in self.node2collection if each in self.node2pending]
        # A worker starts a test only once it knows the next, so it needs two.
        for least in (1, 2):
            for each in nodes:
                if len(self.node2pending[each]) < least and self._may_serve(each):
                    self._send_tests(each, self._next_length())
        for each in nodes:
            if not self.pending and not each.shutting_down:
                each.shutdown()

    @functools.cached_property
    def _batch_of(self) -> list[tuple[int, bool]]:
        """For each test, the number of its batch and whether that is exclusive."""
        numbered = enumerate(self._read_batches())
        return [(at, batch.exclusive) for at, batch in numbered for _ in range(batch.length)]

    def _may_serve(self, node: Any) -> bool:
        others = (tests for each, tests in self.node2pending.items() if each is not node)
        held_back = any(tests and self._batch_of[tests[0]][1] for tests in others)
        return bool(self.pending) and not node.shutting_down and not held_back

    def _next_length(self) -> int:
        self.pending.sort()  # The tests of a worker that died come back at the end.
        first = self._batch_of[self.pending[0]]
        return sum(self._batch_of[index] == first for index in self.pending)
