"""Faults in a backend for an accelerator, written from torch's documentation alone."""

from collections.abc import Sequence
from datetime import timedelta
from typing import ClassVar

import torch

from c10d_cts.backends.reference.engine import Outcome
from c10d_cts.backends.reference.work import ReferenceWork
from faults.bases import DeviceFault
from faults.declaration import fault


@fault(raises="devices.barrier-uses-device-ids[w2-reversed]")
class BarrierTakesDeviceZeroForUnset(DeviceFault):
    """`device_ids=[0]` is mistaken for no choice at all, so the barrier falls back on a guess.

    The device named in `device_ids` comes before every other way to choose one.
    """

    def barrier_device(self, device_ids: Sequence[int]) -> int:
        return super().barrier_device(device_ids if any(device_ids) else [])


@fault(hangs="devices.barrier-keeps-first-device", hang_seconds=3)
class BarrierFollowsLatestDevice(DeviceFault):
    """A barrier with no device runs on that of the latest op, even if that was a send or receive.

    An unbound group's barrier goes to the device that the group's collectives used first.
    """

    _latest_device: int | None = None

    def make_work(
        self, call: str, outcome: Outcome, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        if results:
            self._latest_device = results[0].device.index
        return super().make_work(call, outcome, results)

    def barrier_device(self, device_ids: Sequence[int]) -> int:
        if device_ids or self._latest_device is None:
            return super().barrier_device(device_ids)
        return self._latest_device


@fault(fails="devices.second-init-is-like-the-first")
class ReinitIsNotEager(DeviceFault):
    """A device once connected stays marked so after destruction, and a second init connects lazily.

    With `device_id`, `init_process_group` forms the communicator before it returns.
    """

    _connected: ClassVar[set[int]] = set()

    def bind(self, device: torch.device) -> None:
        # Only the default group's ranks come as a range.
        is_default = isinstance(self.spec.global_ranks, range)
        if is_default and device.index in self._connected:
            self.bound_device_id = device
            return
        super().bind(device)
        if is_default:
            self._connected.add(device.index)


@fault(raises="groups.split")
class NestedSplitReadsGlobalRanks(DeviceFault):
    """Split ranks that all happen to be global ranks of the parent's members are read as such.

    The ranks given to `split_group` count within the parent group.
    """

    def split(
        self, ranks: Sequence[int], name: str, timeout: timedelta | None, options: object
    ) -> DeviceFault | None:
        members = self.spec.global_ranks
        if all(rank in members for rank in ranks):
            ranks = [members.index(rank) for rank in ranks]
        return super().split(ranks, name, timeout, options)


@fault(fails="abort.spares-parent-and-sibling")
class AbortOfBusySplitStopsParent(DeviceFault):
    """Aborting a split group that has an op in flight also stops the group that it came from.

    Given a subgroup, `_abort_process_group` aborts that group and no other.
    """

    _parent: DeviceFault | None = None
    _last_outcome: Outcome | None = None

    def split(
        self, ranks: Sequence[int], name: str, timeout: timedelta | None, options: object
    ) -> DeviceFault | None:
        child = super().split(ranks, name, timeout, options)
        if child is not None:
            child._parent = self
        return child

    def make_work(
        self, call: str, outcome: Outcome, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        self._last_outcome = outcome
        return super().make_work(call, outcome, results)

    def abort(self) -> None:
        busy = self._last_outcome is not None and not self._last_outcome.done()
        super().abort()
        if busy and self._parent is not None:
            self._parent.engine.abort()  # stands for an abort flag that the two share
