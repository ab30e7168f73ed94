"""Faults that let training run, and give it wrong gradients."""

from __future__ import annotations

from faults.bases import BatchFault, CpuFault, is_async, with_pieces, with_tensor
from faults.declaration import fault


@fault(
    fails=["workloads.pipeline-schedules[w2-1F1B]", "workloads.pipeline-smallest"],
    passes="p2p.batch-ring[w3]",
)
class ActivationsShareSendBuffer(BatchFault):
    """Two float tensors of one shape for one peer share a send buffer, which the first fills."""

    def alter_transfer(self, transfer):
        if self.batch and transfer.call == "send" and transfer.tensor.is_floating_point():
            last = self.batch[-1]
            alike = last.peer == transfer.peer and last.tensor.shape == transfer.tensor.shape
            if alike and last.call == "send":
                return with_tensor(transfer, last.tensor)
        return transfer


@fault(fails="workloads.ddp[w2-one-bucket]")
class AsyncSumIsAveraged(CpuFault):
    """An async sum of floats is divided by the group's size, though DDP has already done that."""

    def allreduce(self, tensors, *args, **kwargs):
        if is_async(args, kwargs) and tensors[0].is_floating_point():
            tensors[0].detach().div_(self.size())
        return super().allreduce(tensors, *args, **kwargs)


@fault(fails="workloads.fsdp2[w2]")
class AverageIsNotDivided(CpuFault):
    """AVG is accepted, and gives the sum."""

    def average(self, total, count):
        return total


@fault(fails="workloads.dtensor")
class MeshColumnsGatherBackwards(CpuFault):
    """all_gather is in reverse order in a group whose ranks are not adjacent."""

    def all_gather_single_step(self, output, source):
        step, members = super().all_gather_single_step(output, source), self.spec.global_ranks
        adjacent = max(members) - min(members) < len(members)
        return step if adjacent else with_pieces(step, lambda pieces: pieces[::-1])
