"""Faults in collectives, subgroups and destruction, written from torch's documentation alone."""

import weakref
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from c10d_cts.backends.reference.communicator import Step
from c10d_cts.backends.reference.cpu import ReferenceGroup
from c10d_cts.backends.reference.engine import Outcome
from c10d_cts.backends.reference.p2p import Transfer
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals.python_backend import GroupSpec, Reduction
from faults.declaration import fault


@fault(fails="collectives.average-does-not-overflow")
class HalfAverageOverflows(ReferenceGroup):
    """AVG keeps the sum of float16 values in float16, where it can overflow before the division.

    AVG is documented to divide first, so the mean of finite values is finite.
    """

    def fold(self, op: Reduction, pieces: Sequence[Tensor]) -> Tensor:
        if op.name == "AVG" and pieces[0].dtype == torch.float16:
            return super().fold(Reduction("SUM"), pieces) / len(pieces)
        return super().fold(op, pieces)


@fault(fails="collectives.ranks-agree-bitwise[w3]")
class ExtremumKeepsOwnZero(ReferenceGroup):
    """MIN and MAX keep the local value on a tie, so ranks disagree on the sign of a zero.

    `all_reduce` leaves the same bits on every rank.
    """

    def fold(self, op: Reduction, pieces: Sequence[Tensor]) -> Tensor:
        total, own = super().fold(op, pieces), pieces[self.rank()]
        if op.name in ("MIN", "MAX") and total.is_floating_point():
            wide, own = self.widen(total), self.widen(own)
            return torch.where(wide == own, own, wide).to(total.dtype)
        return total


@fault(raises="collectives.all-to-all-new-splits[w3]")
class AllToAllReusesStaleSplits(ReferenceGroup):
    """`all_to_all_single` reuses the last call's split sizes if both tensors have kept their shape.

    Each call divides its tensors by the split sizes that it is given.
    """

    _shapes: tuple[torch.Size, torch.Size] | None = None
    _rows: tuple[Sequence[int], Sequence[int]] = ((), ())

    def all_to_all_single_step(
        self, output: Tensor, source: Tensor, output_rows: Sequence[int], source_rows: Sequence[int]
    ) -> Step:
        # Made first, so that bad arguments are still refused.
        step = super().all_to_all_single_step(output, source, output_rows, source_rows)
        if not (output_rows and source_rows):
            return step
        if self._shapes == (output.shape, source.shape):
            return super().all_to_all_single_step(output, source, *self._rows)
        self._shapes = (output.shape, source.shape)
        self._rows = (list(output_rows), list(source_rows))
        return step


@fault(fails="collectives.lists-of-views[w3-all_gather]")
class AllGatherFillsViewsInMemoryOrder(ReferenceGroup):
    """Outputs that are equal slices of one buffer are filled by address, not by place in the list.

    Entry `i` of the list of `all_gather` receives the tensor of rank `i`.
    """

    def all_gather_step(self, outputs: Sequence[Tensor], source: Tensor) -> Step:
        views = [self.host_view(output) for output in outputs]
        one_buffer = len({view.untyped_storage().data_ptr() for view in views}) == 1
        if one_buffer and all(v.is_contiguous() and v.shape == source.shape for v in views):
            outputs = sorted(outputs, key=Tensor.storage_offset)
        return super().all_gather_step(outputs, source)


@fault(raises="groups.any-source-is-global[w4-own-order]")
class AnySourceRankAssumesSortedGroup(ReferenceGroup):
    """A receive from any source numbers the sender as if the group's ranks were in rising order.

    `recv` returns the sender, and with `sort_ranks=False` the caller's list sets the group ranks.
    """

    async def run_recv(self, transfer: Transfer) -> int:
        source = await super().run_recv(transfer)
        if transfer.peer is not None:
            return source
        members = self.spec.global_ranks
        return sorted(members).index(members[source])


@fault(fails="collectives.optional-ops[w1-all_reduce-PREMUL_SUM]")
class LoneRankSkipsPremultiplication(ReferenceGroup):
    """A group of one treats every reduction as a copy, and so drops the factor of PREMUL_SUM.

    PREMUL_SUM scales each rank's input before reducing, however few ranks there are.
    """

    def contribution(self, op: Reduction, tensor: Tensor) -> Tensor:
        return self.read(tensor) if self.size() == 1 else super().contribution(op, tensor)


class _TwinAwareGroup(ReferenceGroup):
    """Knows the live subgroups with its own members, as a cache of communicators would."""

    _subgroups: ClassVar[list["weakref.ref[_TwinAwareGroup]"]] = []

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self._entry = weakref.ref(self)
        # Only the default group's ranks come as a range.
        if not isinstance(spec.global_ranks, range):
            self._subgroups.append(self._entry)

    def twins(self) -> list["_TwinAwareGroup"]:
        return [
            group
            for entry in self._subgroups
            if (group := entry()) is not None
            and group is not self
            and group.spec.global_ranks == self.spec.global_ranks
        ]

    def abort(self) -> None:
        self._forget()
        super().abort()

    def shutdown(self) -> None:
        self._forget()
        super().shutdown()

    def _forget(self) -> None:
        self._subgroups[:] = [entry for entry in self._subgroups if entry is not self._entry]


@fault(hangs="work.timeout-of-twin-group", hang_seconds=4)
class TwinSubgroupKeepsFirstTimeout(_TwinAwareGroup):
    """A subgroup with the same members as a live one takes over that one's timeout.

    The timeout given to `new_group` governs the ops of the group that it returns.
    """

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        if twins := self.twins():
            self.timeout = twins[0].timeout


@fault(raises="groups.destroy-spares-others")
class DestroyClosesTwinSubgroup(_TwinAwareGroup):
    """Destroying a subgroup also closes the other subgroups that have the same members.

    Given a subgroup, `destroy_process_group` ends that group and no other.
    """

    def shutdown(self) -> None:
        super().shutdown()
        for twin in self.twins():
            ReferenceGroup.shutdown(twin)


@fault(fails="init.destroy-leaks-nothing")
class DestroyLeaksUnusedGroup(ReferenceGroup):
    """A group that never ran an op skips its teardown, and keeps its thread and sockets.

    Destroying a group gives back what it holds, so that a program can go on making groups.
    """

    _used = False

    def make_work(self, call: str, outcome: Outcome, results: Sequence[Tensor]) -> ReferenceWork:
        self._used = True
        return super().make_work(call, outcome, results)

    def shutdown(self) -> None:
        if self._used:
            super().shutdown()
