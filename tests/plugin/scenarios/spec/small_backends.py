"""Three backends that are gloo underneath: described, undescribed, and unable to start."""

import torch.distributed as dist

from c10d_cts import Descriptor, Variant


def create(store, rank, size, timeout):
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def refuse(store, rank, size, timeout):
    raise RuntimeError("no fabric")


dist.Backend.register_backend("described", create, devices=["cpu"])
dist.Backend.register_backend("bare", create, devices=["cpu"])
dist.Backend.register_backend("broken", refuse, devices=["cpu"])

DESCRIBED = Descriptor(
    "described", features={"tags"}, variants=[Variant(), Variant("loud", env={"VOLUME": "11"})]
)
ABSENT = Descriptor("absent", imports=["no_such_driver"])
