"""The `reference` backend, for CPU tensors. Importing this module registers it."""

from c10d_cts.backends.reference.collectives import CollectiveGroup
from c10d_cts.backends.reference.communicator import Communicator
from c10d_cts.backends.reference.p2p import PointToPointGroup
from c10d_cts.backends.torch_internals.python_backend import GroupSpec, register

__all__ = ["ReferenceGroup", "register"]


class ReferenceGroup(CollectiveGroup, PointToPointGroup):
    """A group with one communicator. Making the group waits for all of its ranks."""

    device_type = "cpu"

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self._communicator = self.create_communicator()
        try:
            self.connect()
        except BaseException:
            self.engine.destroy()  # torch never sees this group, so nobody else could
            raise

    def create_communicator(self) -> Communicator:
        return Communicator(self.network, number=0)

    def connect(self) -> None:
        async def meet_every_rank() -> None:
            await self._communicator.introduce(device=None)

        self.engine.submit("init", meet_every_rank, self.timeout).result()

    def communicator(self, device: int | None) -> Communicator:
        return self._communicator


register("reference", ReferenceGroup)
