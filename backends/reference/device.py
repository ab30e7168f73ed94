"""The `reference_device` backend, which acts as NCCL does, on a virtual accelerator.

Importing this module registers it, and makes `virtual` the accelerator of the whole process.
"""

import asyncio
import dataclasses
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from c10d_cts.backends.reference import complaints
from c10d_cts.backends.reference.collectives import CollectiveGroup
from c10d_cts.backends.reference.communicator import Communicator
from c10d_cts.backends.reference.engine import Outcome, StrandedError
from c10d_cts.backends.reference.p2p import PointToPointGroup, Transfer
from c10d_cts.backends.reference.streamed import StreamedGroup
from c10d_cts.backends.reference.variables import (
    NONBLOCKING_TIMEOUT_VARIABLE,
    NONBLOCKING_VARIABLE,
    SHARING_VARIABLE,
    WATCHDOG_VARIABLE,
)
from c10d_cts.backends.reference.wire import Message, place
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals import virtual_accelerator
from c10d_cts.backends.torch_internals.python_backend import (
    BATCHES_ARE_VISIBLE,
    BindableGroup,
    GroupSpec,
    register,
)
from c10d_cts.backends.torch_internals.virtual_accelerator import DEVICE_COUNT, DEVICE_TYPE

__all__ = ["DeviceGroup", "Options", "communicator_devices", "register"]

_COMMUNICATOR_BYTES = 8 << 20


@dataclasses.dataclass
class Options:
    """For `pg_options`. With `blocking=None`, the environment decides."""

    blocking: bool | None = None


class DeviceGroup(CollectiveGroup, PointToPointGroup, StreamedGroup, BindableGroup):
    """A group with a communicator for each device that it has used.

    Each rank numbers its communicators in the order in which it makes them, and equal numbers
    meet. So a rank that makes a new one waits in vain for a rank that reuses an old one.
    """

    device_type = DEVICE_TYPE
    supports_coalescing = BATCHES_ARE_VISIBLE

    def __init__(self, spec: GroupSpec) -> None:
        # Bad settings must raise before there is a thread or a socket to leak.
        if not isinstance(spec.options, Options | None):
            raise TypeError(f"{spec.backend} takes its own Options, not {type(spec.options)}")
        self.options = spec.options or Options()
        self.blocking = self.choose_blocking(self.options)
        self.nonblocking_timeout = _timeout_from_environment()
        self.has_watchdog = os.environ.get(WATCHDOG_VARIABLE) == "1"
        self.may_share = os.environ.get(SHARING_VARIABLE) == "1"
        super().__init__(spec)
        self._buffers: list[object] = []
        self.communicators: dict[int, Communicator] = {}
        self.used_devices: set[int] = set()
        self._creations: dict[Communicator, Outcome] = {}
        self._splits = 0
        self._transfer_gate = asyncio.Lock()
        self._latest_transfers: dict[int | None, asyncio.Event] = {}

    def choose_blocking(self, options: Options) -> bool:
        if options.blocking is not None:
            return options.blocking
        nonblocking = os.environ.get(NONBLOCKING_VARIABLE) or "0"
        if nonblocking not in ("0", "1"):
            raise ValueError(f"{NONBLOCKING_VARIABLE} must be 0 or 1, not {nonblocking!r}")
        return nonblocking == "0"

    def make_work(
        self, call: str, outcome: Outcome, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        if self.has_watchdog:
            outcome.add_done_callback(_end_process_if_stranded)
        return super().make_work(call, outcome, results)

    def communicator_size(self) -> int:
        """A query of a bound group, which only a finished communicator can answer."""
        assert self.bound_device_id is not None
        self.block_until_ready("query", self.communicator(self.bound_device_id.index))
        return self.size()

    def host_view(self, tensor: torch.Tensor) -> torch.Tensor:
        return virtual_accelerator.host_view(tensor)

    def current_device(self) -> torch.device:
        return torch.device(DEVICE_TYPE, virtual_accelerator.current_device())

    def check_device(self, device: int) -> None:
        virtual_accelerator.check_index(device)
        bound = self.bound_device_id
        if bound is not None and device != bound.index:
            raise ValueError(
                f"{self.name()}: cannot use device {DEVICE_TYPE}:{device}, "
                f"since the group is bound to {bound}"
            )

    def barrier_device(self, device_ids: Sequence[int]) -> int:
        if device_ids:
            return device_ids[0]
        if self.bound_device_id is not None:
            return self.bound_device_id.index
        if self.used_devices:
            return min(self.used_devices)
        return self.guess_device()

    def guess_device(self) -> int:
        guess = self.spec.global_ranks[self.rank()] % DEVICE_COUNT
        if guess != self.current_device().index:
            complaints.lodge(
                f"barrier guessed device {DEVICE_TYPE}:{guess}, but the current device is "
                f"{self.current_device()}; pass device_ids to barrier, "
                "or device_id to init_process_group"
            )
        return guess

    def communicator(self, device: int | None) -> Communicator:
        assert device is not None
        self.check_device(device)
        if device not in self.communicators:
            self.communicators[device] = self.create_communicator(device)
            self.used_devices.add(device)
        return self.communicators[device]

    def create_communicator(self, device: int) -> Communicator:
        """Begin to make a communicator. The clock runs only while something waits for it."""
        communicator = Communicator(self.network, number=len(self.communicators))
        self._buffers.append(virtual_accelerator.allocate(device, _COMMUNICATOR_BYTES))

        async def meet_every_rank() -> None:
            self.check_distinct(await communicator.introduce(device))

        activity = f"creating a communicator on {DEVICE_TYPE}:{device}"
        self._creations[communicator] = self.engine.submit(activity, meet_every_rank, None)
        return communicator

    def check_distinct(self, places: Sequence[str]) -> None:
        for rank, each in enumerate(places):
            if places.index(each) != rank and not self.may_share:
                raise ValueError(_duplicate(each, places.index(each), rank))

    def creation_timeout(self) -> timedelta:
        if self.blocking or self.nonblocking_timeout is None:
            return self.timeout
        return self.nonblocking_timeout

    async def until_ready(self, communicator: Communicator) -> None:
        creation = self._creations[communicator]
        if not creation.done():
            with self.engine.deadline("creating a communicator", self.creation_timeout()):
                await self.engine.until_done(creation)
        creation.result()

    def block_until_ready(self, call: str, communicator: Communicator) -> None:
        self.engine.submit(call, lambda: self.until_ready(communicator), None).result()

    def bind(self, device: torch.device) -> None:
        try:
            self.bound_device_id = device
            communicator = self.communicator(device.index)
            if self.blocking:
                self.block_until_ready("init", communicator)
        except BaseException:
            self.engine.destroy()  # torch drops this group, so nobody else could
            raise

    def split(
        self, ranks: Sequence[int], name: str, timeout: timedelta | None, options: object
    ) -> "DeviceGroup | None":
        device = self.bound_device_id
        if device is None:
            raise RuntimeError(f"{self.name()}: only a group bound to a device can be split")
        for rank in ranks:
            self.check_rank("split_group", rank)
        self.block_until_ready("split_group", self.communicator(device.index))
        self._splits += 1
        if self.rank() not in ranks:
            return None
        # Torch's name for the child can differ between ranks; the count of splits cannot.
        store = dist.PrefixStore(f"split/{self._splits}/{list(ranks)}", self.spec.store)
        child = type(self)(
            GroupSpec(
                backend=self.spec.backend,
                name=name,
                store=store,
                rank=ranks.index(self.rank()),
                global_ranks=[self.spec.global_ranks[rank] for rank in ranks],
                timeout=self.choose_timeout(timeout),
                options=options or self.options,
            )
        )
        child.bind(device)
        return child

    def check_transfer(self, transfer: Transfer) -> None:
        if transfer.peer is None:
            raise self.unsupported("receiving from any source")
        super().check_transfer(transfer)
        self.check_device(transfer.tensor.device.index)

    def launch_transfers(self, call: str, transfers: Sequence[Transfer]) -> ReferenceWork:
        self.used_devices.update(transfer.tensor.device.index for transfer in transfers)
        return super().launch_transfers(call, transfers)

    async def run_transfers(self, transfers: Sequence[Transfer]) -> int | None:
        # A bound group's ops all wait for its communicator. The gate keeps them in order.
        async with self._transfer_gate:
            if self.bound_device_id is not None:
                await self.until_ready(self.communicators[self.bound_device_id.index])
        # Where a batch looks like single ops, those must be free to overlap as a batch's are.
        if not self.supports_coalescing:
            return await super().run_transfers(transfers)
        return await self._run_in_strict_order(transfers)

    async def _run_in_strict_order(self, transfers: Sequence[Transfer]) -> int | None:
        """Start only when the earlier transfers with the same peers are over, as on a stream."""
        peers = {transfer.peer for transfer in transfers}
        earlier = [self._latest_transfers[peer] for peer in peers & self._latest_transfers.keys()]
        over = asyncio.Event()
        self._latest_transfers.update(dict.fromkeys(peers, over))
        try:
            for event in earlier:
                await event.wait()
            return await super().run_transfers(transfers)
        finally:
            over.set()

    def matches(self, receive: Transfer, message: Message) -> bool:
        """Tags are ignored."""
        return True

    def objection(self, receive: Transfer, message: Message) -> str | None:
        own = place(receive.tensor.device.index)
        duplicate = message.source != self.rank() and message.fields["place"] == own
        if duplicate and not self.may_share:
            return _duplicate(own, message.source, self.rank())
        return super().objection(receive, message)

    def free_buffers(self) -> None:
        while self._buffers:
            virtual_accelerator.free(self._buffers.pop())

    def abort(self) -> None:
        super().abort()
        self.free_buffers()
        self.used_devices.clear()

    def shutdown(self) -> None:
        super().shutdown()
        self.free_buffers()
        self.used_devices.clear()


def communicator_devices(group: dist.ProcessGroup) -> set[int]:
    """The devices on which this process holds, or has begun to make, a communicator of `group`.

    One for sends and receives counts too.
    """
    if not isinstance(group, DeviceGroup):
        raise TypeError(f"expected a group of reference_device, not {type(group)}")
    return set(group.used_devices)


def _end_process_if_stranded(outcome: Outcome) -> None:
    if isinstance(error := outcome.exception(), StrandedError):
        print(f"the watchdog ends this process: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def _duplicate(where: str, rank: int, other: int) -> str:
    return f"duplicate device: ranks {rank} and {other} are both on {where}"


def _timeout_from_environment() -> timedelta | None:
    seconds = os.environ.get(NONBLOCKING_TIMEOUT_VARIABLE)
    if not seconds:
        return None
    with suppress(ValueError, OverflowError):
        if float(seconds) > 0:
            return timedelta(seconds=float(seconds))
    raise ValueError(f"{NONBLOCKING_TIMEOUT_VARIABLE} must be seconds above 0, not {seconds!r}")


virtual_accelerator.install()
register("reference_device", DeviceGroup)
