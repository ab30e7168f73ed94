"""Ops that are ordered on the virtual accelerator's streams."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import timedelta

import torch

from c10d_cts.backends.reference.base import BaseGroup
from c10d_cts.backends.reference.engine import Engine, Job, Outcome
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals.python_backend import GroupSpec
from c10d_cts.backends.torch_internals.virtual_streams import (
    DEFAULT_STREAM,
    Event,
    Graph,
    Stream,
    current_stream,
)


class _CapturedWork(ReferenceWork):
    """Nothing has run yet. A wait is captured too, and waits for the op of each replay."""

    def __init__(
        self, call: str, graph: Graph, results: Sequence[torch.Tensor], engine: Engine
    ) -> None:
        super().__init__(call, Future(), results, engine)
        self.outcome.set_result(None)
        self._graph = graph

    def replayed(self, work: ReferenceWork) -> None:
        self._latest = work

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._graph.add(lambda: self._latest.wait())
        return super().wait(timeout)


class StreamedGroup(BaseGroup):
    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self._launch_gate = asyncio.Lock()

    def inputs_ready(self) -> Event:
        """What an op must wait for before it touches its tensors."""
        return current_stream().record_event()

    def stream_to_hold(self) -> Stream | None:
        """The stream that a wait holds up in place of the host.

        On the idle default stream it is the host that waits, so that an error is raised at once.
        """
        stream = current_stream()
        return None if stream is DEFAULT_STREAM and stream.query() else stream

    def launch(
        self, call: str, job: Job, results: Sequence[torch.Tensor], timeout: timedelta | None
    ) -> ReferenceWork:
        if graph := current_stream().capture:
            return self.capture(graph, call, job, results)
        ready = self.inputs_ready().reached

        async def in_stream_order() -> int | None:
            async with self._launch_gate:  # An op from an idle stream must not overtake.
                if not ready.done():
                    await asyncio.shield(asyncio.wrap_future(ready))
            return await job()

        return super().launch(call, in_stream_order, results, timeout)

    def capture(
        self, graph: Graph, call: str, job: Job, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        work = _CapturedWork(call, graph, results, self.engine)
        graph.add(lambda: work.replayed(StreamedGroup.launch(self, call, job, results, None)))
        return work

    def make_work(
        self, call: str, outcome: Outcome, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        work = super().make_work(call, outcome, results)
        if call != "barrier":
            work.stream_to_hold = self.stream_to_hold
        return work
