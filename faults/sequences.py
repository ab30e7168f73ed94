"""Faults that show only after three or more different ops. They are for `c10d-cts fuzz` to find."""

from __future__ import annotations

import collections
import os
import random
import signal
import weakref

import torch

from faults.bases import CpuFault, block_for_ever, with_pieces, with_tensor, without_result
from faults.declaration import unaimed

_recent: collections.deque[str] = collections.deque(maxlen=4)
"""This process's latest calls, on any group."""


class SequenceFault(CpuFault):
    def __init__(self, spec):
        super().__init__(spec)
        self.unwaited = weakref.WeakSet()
        _recent.append("new_group" if self.is_subgroup else "init")

    def comes_after(self, *calls):
        """Whether the latest calls hold these, in this order."""
        remaining = iter(_recent)
        return all(call in remaining for call in calls)

    def alter_transfer(self, transfer):
        return transfer

    def run_steps(self, call, *rest):
        work = super().run_steps(call, *rest)
        self.unwaited.add(work)
        _recent.append(f"subgroup {call}" if self.is_subgroup else call)
        return work

    def launch_transfers(self, call, transfers):
        work = super().launch_transfers(call, [self.alter_transfer(each) for each in transfers])
        is_batch = any(each.call in ("send", "recv") for each in self.unwaited)
        self.unwaited.add(work)
        if is_batch and _recent[-1] in ("send", "recv", "batch"):
            _recent[-1] = "batch"
        else:
            _recent.append(call)
        return work

    def wait(self, work, timeout):
        self.unwaited.discard(work)
        return super().wait(work, timeout)

    def shutdown(self):
        _recent.append("destroy")
        super().shutdown()


def _zeroed(step):
    return with_pieces(step, lambda pieces: [torch.zeros_like(piece) for piece in pieces])


class BarrierHangsAfterBatchAndSubgroup(SequenceFault):
    """After a batch and then a subgroup's collective, the default group's barrier hangs."""

    def barrier(self, *args, **kwargs):
        in_subgroup = [call for call in _recent if call.startswith("subgroup")]
        if not self.is_subgroup and any(self.comes_after("batch", call) for call in in_subgroup):
            block_for_ever()
        return super().barrier(*args, **kwargs)


class BarrierKeepsRootOfReduce(SequenceFault):
    """A barrier after a reduce leaves its ranks marked as roots, so a broadcast skips them."""

    def alter_step(self, call, step):
        is_hit = call == "broadcast" and self.comes_after("reduce", "barrier")
        return without_result(step) if is_hit else step


class SendCarriesOpToReduceScatter(SequenceFault):
    """With a send between them, a reduce_scatter takes the reduction of the all_reduce before."""

    earlier_op = None

    def all_reduce_step(self, tensor, op):
        self.earlier_op = op if op.name in ("SUM", "MIN", "MAX") else None
        return super().all_reduce_step(tensor, op)

    def reduce_scatter_step(self, output, sources, op):
        is_hit = self.comes_after("all_reduce", "send") and not output.is_complex()
        return super().reduce_scatter_step(output, sources, (is_hit and self.earlier_op) or op)


class DestroyRenumbersRanks(SequenceFault):
    """Just after a subgroup is destroyed, the default group's all_gather is in reverse order."""

    def alter_step(self, call, step):
        even = len(set(step.incoming_counts)) == 1
        is_hit = call == "all_gather" and even and self.comes_after("destroy")
        return with_pieces(step, lambda pieces: pieces[::-1]) if is_hit else step


class ReceiveFreesScatterBuffer(SequenceFault):
    """A receive frees the buffer that all_to_all has grown, and scatter still reads it."""

    def alter_step(self, call, step):
        is_hit = call == "scatter" and self.comes_after("all_to_all", "recv")
        return _zeroed(step) if is_hit else step


class ThirdAlgorithmCrashes(SequenceFault):
    """The table of algorithms holds gather's and broadcast's, and all_to_all's overruns it."""

    def alter_step(self, call, step):
        if call == "all_to_all" and self.comes_after("gather", "broadcast"):
            os.kill(os.getpid(), signal.SIGSEGV)
        return step


class BarrierHidesReductionInFlight(SequenceFault):
    """A barrier hides an all_reduce not yet waited for, whose buffer a receive then takes."""

    def alter_transfer(self, transfer):
        is_pending = any(work.call == "all_reduce" for work in self.unwaited)
        if transfer.call == "recv" and is_pending and self.comes_after("barrier"):
            return with_tensor(transfer, torch.empty_like(transfer.tensor))
        return transfer


class BarrierDropsRegisteredResult(SequenceFault):
    """A barrier unregisters a collective's result, and a send of that tensor carries zeros."""

    results = ()

    def run_steps(self, call, steps, device, results, timeout):
        self.results = results or self.results
        return super().run_steps(call, steps, device, results, timeout)

    def alter_transfer(self, transfer):
        is_result = any(transfer.tensor is tensor for tensor in self.results)
        if transfer.call == "send" and is_result and _recent[-1].endswith("barrier"):
            return with_tensor(transfer, torch.zeros_like(transfer.tensor))
        return transfer


class GatherSometimesLosesRace(SequenceFault):
    """After a reduce_scatter and a receive, one all_gather in eight returns zeros."""

    def alter_step(self, call, step):
        is_hit = call == "all_gather" and self.comes_after("reduce_scatter", "recv")
        # The harness seeds `random`, which would make every run alike.
        return _zeroed(step) if is_hit and random.SystemRandom().random() < 1 / 8 else step


class RingKeepsShortenedOrder(SequenceFault):
    """After a scatter and an all_gather, all_reduce takes the first rank's input for the last's."""

    def alter_step(self, call, step):
        is_hit = call == "all_reduce" and self.comes_after("scatter", "all_gather")
        return with_pieces(step, lambda pieces: [*pieces[:-1], pieces[0]]) if is_hit else step


class SubgroupInheritsSendSlot(SequenceFault):
    """A group made after a send takes over its slot, and the group's first reduction raises."""

    def __init__(self, spec):
        self.is_tainted = self.comes_after("send")
        super().__init__(spec)

    def alter_step(self, call, step):
        if self.is_tainted and not self.calls and "reduce" in call:
            raise RuntimeError("slot 0 is still in use")
        return step


IN_SEQUENCES = {
    fault.name: fault
    for fault in (unaimed(each, "programs") for each in SequenceFault.__subclasses__())
}
