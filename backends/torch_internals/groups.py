"""Private parts of torch.distributed's process groups."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

# ProcessGroup methods, under every name that they have had since torch 2.6.
COLLECTIVE_METHODS = (
    "_allgather_base",
    "_reduce_scatter_base",
    "all_gather_single",
    "all_gather_single_coalesced",
    "all_to_all_single",
    "allgather",
    "allgather_coalesced",
    "allgather_into_tensor_coalesced",
    "allreduce",
    "allreduce_coalesced",
    "alltoall",
    "alltoall_base",
    "barrier",
    "broadcast",
    "gather",
    "monitored_barrier",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_single_coalesced",
    "reduce_scatter_tensor_coalesced",
    "scatter",
)
P2P_METHODS = ("send", "recv", "recv_anysource")
START_BATCH, END_BATCH = "_start_coalescing", "_end_coalescing"
ALTERING_METHODS = ("abort", "shutdown", "_shutdown", "set_timeout", "_set_default_timeout")

# The faster store server. In 2.6 it cannot take a socket that is already listening.
LIBUV_TAKES_A_SOCKET = torch.__version__ >= "2.13"


def registered_backends() -> dict[str, list[str]]:
    """The device types of each backend added through `register_backend`."""
    names = (name.lower() for name in dist.Backend._plugins)
    return {name: list(dist.Backend.backend_capability.get(name) or ["cpu"]) for name in names}


def group_classes(group: dist.ProcessGroup) -> list[type]:
    """The classes through which a caller reaches this group: its own and its backends'."""
    classes: list[type] = [type(group)]
    if type(group) is dist.ProcessGroup:
        classes += [type(group._get_backend(device)) for device in group._device_types]
    return classes


def group_census() -> tuple[object, ...]:
    """A value that changes whenever a group is made or destroyed."""
    return (c10d._world.group_count, *map(id, c10d._world.pg_map))


def unwaited_functional_collectives() -> int:
    return int(torch._C._distributed_c10d._get_work_registry_size())
