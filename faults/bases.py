"""What faults are built on: the reference groups, with a few more places to go wrong."""

from __future__ import annotations

import asyncio
import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from c10d_cts.backends.reference.communicator import Step
from c10d_cts.backends.reference.cpu import ReferenceGroup
from c10d_cts.backends.reference.engine import Outcome
from c10d_cts.backends.reference.p2p import Transfer
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals.python_backend import GroupSpec

NEVER = timedelta(days=1)
LAG_SECONDS = 0.5
"""How far a fault's background work falls behind. Long, so that a slow caller is still ahead."""


class FaultWork(ReferenceWork):
    """Hands `wait` and `is_completed` to its group, so that a fault is one class."""

    group: CpuFault
    waits = 0
    """The waits that have returned."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        done = self.group.wait(self, timeout)
        self.waits += 1
        return done

    def is_completed(self) -> bool:
        return self.group.is_completed(self)


class CpuFault(ReferenceGroup):
    """Sound as it stands."""

    work_class = FaultWork

    def __init__(self, spec: GroupSpec) -> None:
        self.is_subgroup = dist.is_initialized()
        self.calls: list[str] = []
        """The collectives issued so far."""
        super().__init__(self.alter_spec(spec))

    def alter_spec(self, spec: GroupSpec) -> GroupSpec:
        return spec

    def alter_step(self, call: str, step: Step) -> Step:
        return step

    def wait(self, work: FaultWork, timeout: timedelta | None) -> bool:
        return ReferenceWork.wait(work, timeout)

    def is_completed(self, work: FaultWork) -> bool:
        return ReferenceWork.is_completed(work)

    def run_steps(self, call: str, steps: Sequence[Step], *rest: Any) -> ReferenceWork:
        work = super().run_steps(call, [self.alter_step(call, step) for step in steps], *rest)
        self.calls.append(call)
        return work

    def make_work(self, call: str, outcome: Outcome, results: Sequence[Tensor]) -> FaultWork:
        work = self.work_class(call, outcome, results, self.engine)
        work.group = self
        return work

    def finished_work(self, call: str, results: Sequence[Tensor] = ()) -> FaultWork:
        outcome: Outcome = Future()
        outcome.set_result(None)
        return self.make_work(call, outcome, results)

    def pretend_finished(self, work: ReferenceWork) -> FaultWork:
        """The op goes on in the background."""
        work.acknowledge()
        return self.finished_work(work.call, work.results)


class BatchFault(CpuFault):
    """Takes the transfers since the last wait for a batch, as torch shows it no real ones."""

    batch: tuple[Transfer, ...] = ()

    def alter_transfer(self, transfer: Transfer) -> Transfer:
        """`batch` holds the earlier transfers."""
        return transfer

    def launch_transfers(self, call: str, transfers: Sequence[Transfer]) -> ReferenceWork:
        work = super().launch_transfers(call, [self.alter_transfer(each) for each in transfers])
        self.batch += tuple(transfers)
        return work

    def wait(self, work: FaultWork, timeout: timedelta | None) -> bool:
        self.batch = ()
        return super().wait(work, timeout)


class DeviceFault:
    """Stands in for `DeviceGroup`, which `faults.device_backends` puts behind it."""


def is_async(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """From a collective's options. A group's methods are async unless these say otherwise."""
    return all(getattr(each, "asyncOp", True) for each in (*args, *kwargs.values()))


def with_pieces(step: Step, change: Callable[[list[Tensor]], list[Tensor]]) -> Step:
    """Change what has arrived from each rank before the step uses it."""
    return dataclasses.replace(step, finish=lambda pieces: step.finish(change(pieces)))


def without_result(step: Step) -> Step:
    return dataclasses.replace(step, finish=lambda pieces: None)


def with_tensor(transfer: Transfer, tensor: Tensor) -> Transfer:
    return dataclasses.replace(transfer, tensor=tensor)


def zeroed_from(values: Tensor, count: int) -> Tensor:
    """A copy in which only the first `count` elements have arrived."""
    copy = values.contiguous().clone()
    copy.view(-1)[count:] = 0
    return copy


def slipped_at(values: Tensor, index: int) -> Tensor:
    """A copy in which one element repeats the one before it."""
    copy = values.contiguous().clone()
    if copy.numel() > index:
        copy.view(-1)[index] = copy.view(-1)[index - 1]
    return copy


def as_if_contiguous(tensor: Tensor) -> Tensor:
    """What code sees that takes only the address and the shape."""
    return tensor.as_strided([tensor.numel()], [1]).view(tensor.shape)


def block_for_ever() -> None:
    threading.Event().wait()


async def stall_for_ever() -> None:
    """For the progress thread, which must stay free."""
    await asyncio.Event().wait()
