"""The one test body that every harness runs."""

import os

import torch
import torch.distributed as dist

COUNT = int(os.environ["BENCH_COUNT"])
WORLD_SIZE = int(os.environ["BENCH_WORLD_SIZE"])


def all_reduce_once() -> None:
    tensor = torch.tensor([dist.get_rank()])
    dist.all_reduce(tensor)
    assert tensor.item() == sum(range(WORLD_SIZE))
