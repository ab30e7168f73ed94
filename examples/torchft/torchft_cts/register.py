"""Lets `init_process_group` make torchft's groups, which torchft's Manager normally configures."""

import socket
from datetime import timedelta
from functools import partial

import torch.distributed as dist
from torchft.process_group import ProcessGroup, ProcessGroupGloo


def create(
    kind: type[ProcessGroup], store: dist.Store, rank: int, world_size: int, timeout: timedelta
) -> ProcessGroup:
    # torchft takes a TCPStore's address, and `store` may be of any kind, so rank 0 serves one.
    if rank == 0:
        host = socket.gethostname()
        server = dist.TCPStore(host, 0, is_master=True, wait_for_workers=False)
        store.set("address", f"{host}:{server.port}/torchft")
    store.wait(["address"], timeout)

    group = kind(timeout)
    # torchft's groups call themselves rank 0 everywhere, and torch's calls decide by that.
    group.rank = lambda: rank
    group.configure(store.get("address").decode(), f"replica{rank}", rank, world_size)

    # The server ends with this call, and only connecting needs it.
    store.set(f"connected/{rank}", "")
    if rank == 0:
        store.wait([f"connected/{peer}" for peer in range(world_size)], timeout)
    return group


dist.Backend.register_backend("torchft_gloo", partial(create, ProcessGroupGloo), devices=["cpu"])
