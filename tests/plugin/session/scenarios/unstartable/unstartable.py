"""Backends that are gloo underneath, where they start at all. Each logs rank 0's attempts."""

import os
import threading

import torch.distributed as dist


def register(name, stumble):
    def create(store, rank, size, timeout):
        if rank == 0:
            with open(f"{name}.log", "a") as log:
                log.write(f"{size}\n")
            stumble(size)
        return dist.ProcessGroupGloo(store, rank, size, timeout)

    dist.Backend.register_backend(name, create, devices=["cpu"])


register("crashes", lambda size: os.abort())
register("hangs", lambda size: threading.Event().wait())
register("picky", lambda size: (size == 3 or "POISON" in os.environ) and os.abort())
