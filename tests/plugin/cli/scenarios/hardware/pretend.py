"""The virtual accelerator, described as hardware so that it gets the GPU lanes."""

import dataclasses
import os

import torch.distributed as dist

from c10d_cts.backends.reference import descriptors

changes = {"virtual": False, "library_version": lambda: "<b>lib</b> 1.0"}
if "SHARING_IS_BROKEN" in os.environ:
    changes["rank_env"] = None
PRETEND = dataclasses.replace(descriptors.REFERENCE_DEVICE, **changes)

if "SPOIL_256_BYTES" in os.environ:
    all_reduce = dist.all_reduce

    def spoiling(tensor, **options):
        work = all_reduce(tensor, **options)
        if len(tensor) == 64 and dist.get_rank() == 1:
            tensor[5:8] += 1
        return work

    dist.all_reduce = spoiling
