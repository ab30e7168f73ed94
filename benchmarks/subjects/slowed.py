"""For `--backend-import`: plants in all_reduce the slowness that BENCH_SLOWED names."""

import functools
import os
import time

import torch
import torch.distributed as dist

_all_reduce = dist.all_reduce


@functools.lru_cache(maxsize=1)
def scratch(count):
    return torch.zeros(count)


def twice(tensor, **options):
    _all_reduce(scratch(len(tensor)))
    return _all_reduce(tensor, **options)


def rank(tensor, **options):
    if dist.get_rank() == 1:
        time.sleep(0.002)
    return _all_reduce(tensor, **options)


dist.all_reduce = {"twice": twice, "rank": rank}[os.environ["BENCH_SLOWED"]]
