"""Faults so common in generated programs that the default run's few must meet them."""

from __future__ import annotations

import torch
import torch.distributed as dist

from faults.bases import CpuFault, with_tensor
from faults.declaration import fault


@fault(fails="programs.generated[w3-messages]", passes="p2p.batch-one-way")
class ReceiveAfterBarrierIsLost(CpuFault):
    """While a group's latest collective is a barrier, its receives go to a scratch buffer."""

    def launch_transfers(self, call, transfers):
        if self.calls[-1:] == ["barrier"] and call == "recv":
            transfers = [with_tensor(each, torch.empty_like(each.tensor)) for each in transfers]
        return super().launch_transfers(call, transfers)


@fault(fails="programs.overlap[w3-collective-then-new_group]")
class NewGroupClearsOpsInFlight(CpuFault):
    """Making a group resets the staging memory, and with it the results not yet waited for."""

    latest = None

    def __init__(self, spec):
        work = dist.group.WORLD.latest if dist.is_initialized() else None
        if work is not None and not work.waits:
            work.outcome.result()
            for tensor in work.results:
                tensor.zero_()
        super().__init__(spec)

    def run_steps(self, *arguments):
        self.latest = super().run_steps(*arguments)
        return self.latest
