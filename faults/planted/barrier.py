"""Faults in barriers."""

from __future__ import annotations

import asyncio
import itertools
from concurrent import futures
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from c10d_cts.backends.reference.wire import Message
from faults.bases import NEVER, CpuFault
from faults.declaration import fault
from faults.gloo_base import GlooFault


class _OwnBarrier(CpuFault):
    """A barrier apart from the collectives: tell every peer, and hear from the awaited ones."""

    number = 0

    def awaited(self) -> list[int]:
        return self.network.peers

    def barrier(self, *args: Any, **kwargs: Any):
        self.number += 1
        message, awaited = Message(self.rank(), f"barrier/{self.number}"), self.awaited()

        async def meet() -> None:
            sends = (self.network.send(peer, message) for peer in self.network.peers)
            receives = (self.network.receive(message.channel, [peer]) for peer in awaited)
            await asyncio.gather(*itertools.chain(sends, receives))

        return self.launch("barrier", meet, [], None)


class _LeakyBarrier(CpuFault):
    def leaks(self, options: Any) -> bool:
        raise NotImplementedError

    def barrier(self, opts: Any):
        leaks = self.leaks(opts)
        work = super().barrier(opts)
        return self.pretend_finished(work) if leaks else work


@fault(fails="barrier.holds-until-last-rank[w3]", passes="barrier.holds-until-last-rank[w2]")
class BarrierAssumesPowerOfTwo(_OwnBarrier):
    """A butterfly barrier does not wait for the ranks beyond the largest power of two."""

    def awaited(self):
        return [peer for peer in self.network.peers if peer < 1 << self.size().bit_length() - 1]


@fault(fails="barrier.subgroup-holds-members-only[w3]", passes="barrier.async-holds[w2]")
class BarrierAwaitsGlobalRanks(_OwnBarrier):
    """A barrier takes the global ranks of its members for group ranks."""

    def awaited(self):
        return [peer for peer in self.network.peers if peer in self.spec.global_ranks]


@fault(hangs="barrier.after-partial-p2p[w3-single]", passes="barrier.async-holds[w2]")
class BarrierCountsTransfers(_OwnBarrier):
    """Sends and receives advance the sequence number by which barriers meet."""

    def launch_transfers(self, call, transfers):
        self.number += 1
        return super().launch_transfers(call, transfers)


@fault(fails="barrier.holds-as-first-call[w3-last-late]")
class FirstBarrierTrustsInit(_LeakyBarrier):
    """The first call does not hold if it is a barrier, since init has just met every rank."""

    def leaks(self, options):
        return not self.calls


@fault(fails="barrier.repeats[w2]", passes="barrier.async-holds[w2]")
class BarrierGenerationWraps(_LeakyBarrier):
    """The generation is a signed byte, so from the 128th barrier old arrivals release it."""

    def leaks(self, options):
        return self.calls.count("barrier") > 127


@fault(
    fails=["barrier.async-holds[w3]", "barrier.async-returns-early[w2]"],
    passes="barrier.holds-until-last-rank[w2]",
)
class AsyncBarrierIsBornFinished(_LeakyBarrier):
    """An async barrier returns a Work that is already complete."""

    def leaks(self, options):
        return options.asyncOp


@fault(fails="barrier.between-collectives[w2]")
class BarrierRidesOnCollective(_LeakyBarrier):
    """A barrier right after another collective is taken to be redundant."""

    def leaks(self, options):
        return bool(self.calls) and self.calls[-1] != "barrier"


@fault(fails="barrier.holds-for-slow-rank")
class BarrierTiresOfWaiting(CpuFault):
    """A barrier polls for half a second, and then carries on."""

    def barrier(self, opts):
        work = super().barrier(opts)
        if opts.asyncOp or futures.wait([work.outcome], 0.5).done:
            return work
        return self.pretend_finished(work)


@fault(hangs="barrier.times-out[w2]")
class BarrierHasNoTimeout(CpuFault):
    """The group's timeout applies to everything but barriers."""

    def launch(self, call, job, results, timeout):
        return super().launch(call, job, results, timeout or (NEVER if call == "barrier" else None))


@fault(fails="barrier.monitored-holds[w3]", passes="barrier.holds-until-last-rank[w2]")
class MonitoredBarrierSendsNoRelease(GlooFault):
    """Ranks report to rank 0, and leave without waiting for its answer."""

    def monitored_barrier(self, group, timeout: timedelta, wait_all_ranks):
        if group.rank() != 0:
            dist.send(torch.zeros(1), group=group, group_dst=0)
            return
        reports = [group.recv([torch.zeros(1)], peer, 0) for peer in range(1, group.size())]
        for report in reports:
            report.wait(timeout)


@fault(
    fails="barrier.monitored-names-missing-rank[w3-all]",
    passes="barrier.monitored-holds[w2]",
)
class MonitoredBarrierStopsAtFirstRank(GlooFault):
    """wait_all_ranks is not passed on, so the error names only the first missing rank."""

    def monitored_barrier(self, group, timeout, wait_all_ranks):
        super().monitored_barrier(group, timeout, wait_all_ranks=False)
