"""Faults in barriers, transfers, timeouts and Work, written from torch's documentation alone."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from c10d_cts.backends.reference.cpu import ReferenceGroup
from c10d_cts.backends.reference.engine import Job, Outcome
from c10d_cts.backends.reference.p2p import Transfer
from c10d_cts.backends.reference.wire import Message
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals.python_backend import CallOptions, GroupSpec
from faults.declaration import fault


@fault(fails="work.timeout-of-call-may-be-longer")
class BarrierTimeoutCappedByGroup(ReferenceGroup):
    """A barrier's own timeout can shorten the group's, but cannot extend it.

    The group's timeout is documented to govern only a barrier that is given none.
    """

    def barrier(self, *args: Any, **kwargs: Any) -> ReferenceWork:
        requested = self.choose_timeout(CallOptions.parse(args, kwargs).timeout)
        return super().barrier(timeout=min(requested, self.timeout))


@fault(fails="barrier.async-holds[w2]")
class BarrierSharesPendingHandle(ReferenceGroup):
    """A barrier issued while an earlier one is pending is handed the earlier one's Work.

    Waiting for a barrier must block until every rank has entered that very barrier.
    """

    _pending: ReferenceWork | None = None

    def barrier(self, *args: Any, **kwargs: Any) -> ReferenceWork:
        earlier = self._pending
        overlaps = earlier is not None and not earlier.outcome.done()
        work = super().barrier(*args, **kwargs)
        if earlier is not None and overlaps:
            work.acknowledge()  # the caller never sees it, so cannot wait for it
            return earlier
        self._pending = work
        return work


@fault(fails="barrier.holds-until-last-rank[w3]")
class BarrierOneRoundShort(ReferenceGroup):
    """A dissemination barrier rounds log2(size) down, so misses ranks unless size is a power of 2.

    No rank may leave a barrier before the whole group has entered it.
    """

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self._barriers = itertools.count()

    def barrier(self, *args: Any, **kwargs: Any) -> ReferenceWork:
        rank, size = self.rank(), self.size()
        if size.bit_count() == 1:
            return super().barrier(*args, **kwargs)
        number, communicator = next(self._barriers), self.communicator(None)

        async def disseminate() -> None:
            async with communicator.turn:
                for level in range(size.bit_length() - 1):
                    channel, distance = f"barrier/{number}/{level}", 1 << level
                    await asyncio.gather(
                        self.network.send((rank + distance) % size, Message(rank, channel)),
                        self.network.receive(channel, [(rank - distance) % size]),
                    )

        work = self.launch("barrier", disseminate, [], CallOptions.parse(args, kwargs).timeout)
        self._latest[communicator] = work.outcome
        return work


@fault(fails="p2p.any-source-by-tag[w3-messages-first]")
class AnySourceIgnoresTagOfEarlyMessage(ReferenceGroup):
    """A receive from any source skips the tag check for messages that arrived before it.

    A tag pairs a receive with a send, whether or not the receive names its source.
    """

    _just_posted: Transfer | None = None

    async def run_recv(self, transfer: Transfer) -> int:
        if transfer.peer is None:
            # The backlog is searched before the loop turns again.
            self._just_posted = transfer
            asyncio.get_running_loop().call_soon(setattr, self, "_just_posted", None)
        return await super().run_recv(transfer)

    def matches(self, receive: Transfer, message: Message) -> bool:
        return receive is self._just_posted or super().matches(receive, message)


@fault(raises="p2p.order[w2-sends-first]")
class SmallSendOvertakesLarge(ReferenceGroup):
    """A send above 256 KiB needs a handshake first, and a later small send gets ahead of it.

    Transfers in one direction between two ranks are paired in the order of the batch.
    """

    async def run_send(self, transfer: Transfer) -> None:
        if transfer.tensor.nbytes > 256 * 1024:
            await asyncio.sleep(0.02)  # stands for the handshake
        await super().run_send(transfer)


@fault(hangs="p2p.batch-hundreds-of-ops[w2]", hang_seconds=5)
class LongBatchRunsOutOfSlots(ReferenceGroup):
    """Only 64 transfers are active at once, so a batch that opens with 64 receives never sends.

    Where a batch puts its sends among its receives must not matter, and cannot deadlock it.
    """

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self._slots = asyncio.Semaphore(64)

    async def run_send(self, transfer: Transfer) -> None:
        async with self._slots:
            await super().run_send(transfer)

    async def run_recv(self, transfer: Transfer) -> int:
        async with self._slots:
            return await super().run_recv(transfer)


@fault(fails="p2p.batch-own-rank-by-tag")
class LoopbackIgnoresTag(ReferenceGroup):
    """What a rank sends to itself goes through one queue, whatever its tag.

    `isend` and `irecv` may name the caller's own rank, and tags pair them as any others.
    """

    def matches(self, receive: Transfer, message: Message) -> bool:
        return message.source == self.rank() or super().matches(receive, message)


@fault(raises="barrier.holds-for-slow-rank", passes="init.identity[w1]")
class TimeoutDropsWholeDays(ReferenceGroup):
    """An op's timeout is rebuilt without its `days` field, so one of a day expires at once.

    An op may be given up only after the timeout that the caller chose.
    """

    def choose_timeout(self, requested: timedelta | None) -> timedelta:
        timeout = super().choose_timeout(requested)
        return timedelta(seconds=timeout.seconds, microseconds=timeout.microseconds)


@fault(fails="work.timeout-despite-other-traffic")
class TrafficPostponesTimeout(ReferenceGroup):
    """Any op that finishes restarts the clock of all, so a stuck one survives in a busy group.

    The group's timeout bounds each operation, not the time for which the group is idle.
    """

    _last_progress = 0.0

    def launch(
        self, call: str, job: Job, results: Sequence[Tensor], timeout: timedelta | None
    ) -> ReferenceWork:
        limit = self.choose_timeout(timeout).total_seconds()

        async def watched() -> int | None:
            loop = asyncio.get_running_loop()

            def check() -> None:
                nonlocal timer
                left = self._last_progress + limit - time.monotonic()
                if left > 0:
                    timer = loop.call_later(left, check)
                else:
                    self.engine._expire(call, limit)

            timer = loop.call_later(limit, check)
            try:
                return await job()
            finally:
                timer.cancel()
                self._last_progress = time.monotonic()

        # The watcher above takes the place of the engine's own deadline.
        return super().launch(call, watched, results, timedelta.max)


class _WaitsOnceWork(ReferenceWork):
    _waited = False

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._waited and not self.outcome.done():
            return True
        try:
            return super().wait(timeout)
        finally:
            self._waited = True


@fault(fails="work.wait-after-expired-wait")
class WaitAfterExpiredWaitReturnsEarly(ReferenceGroup):
    """A `wait(timeout)` that expires marks the Work as waited for, and the next returns at once.

    When `wait` returns on a CPU op, the op is over and its output can be used.
    """

    def make_work(self, call: str, outcome: Outcome, results: Sequence[Tensor]) -> ReferenceWork:
        return _WaitsOnceWork(call, outcome, results, self.engine)


class _UnpackingWork(ReferenceWork):
    staged: Sequence[Tensor] = ()

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        self._unpack()
        return True

    def _make_future(self) -> torch.futures.Future[list[Tensor]]:
        def unpacked(future: torch.futures.Future[list[Tensor]]) -> list[Tensor]:
            results = future.value()
            self._unpack()
            return results

        return super()._make_future().then(unpacked)

    def _unpack(self) -> None:
        with torch.inference_mode():  # the outputs may be inference tensors
            for output, values in zip(self.results, self.staged, strict=False):
                output.data.copy_(values)
        self.staged = ()


@fault(fails="work.completion-can-be-polled[w2-all_to_all]")
class PolledAllToAllIsNotUnpacked(ReferenceGroup):
    """`all_to_all` fills its output list in `wait` or the future, but not for a caller who polls.

    Once `is_completed` is true of a CPU collective, the collective has been carried out.
    """

    def alltoall(self, outputs: Any, sources: Any, *args: Any, **kwargs: Any) -> ReferenceWork:
        self.device_of("all_to_all", [*outputs, *sources])
        staged = [torch.empty_like(output) for output in outputs]
        inner = super().alltoall(staged, sources, *args, **kwargs)
        inner.acknowledge()  # the Work below answers for it
        work = _UnpackingWork(inner.call, inner.outcome, outputs, self.engine)
        work.staged = staged
        return work
