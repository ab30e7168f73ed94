"""The virtual accelerator, described as hardware so that it gets the GPU lanes."""

import dataclasses
import os
import threading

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

if "SABOTAGE" in os.environ:
    sound_broadcast = dist.broadcast

    def broadcast(tensor, *arguments, **options):
        work = sound_broadcast(tensor, *arguments, **options)
        if "test_scalars" in os.environ["PYTEST_CURRENT_TEST"]:
            tensor += 1
        if "test_complex" in os.environ["PYTEST_CURRENT_TEST"]:
            if dist.get_rank() == 0:
                with open("doorbell", "w") as doorbell:
                    print("stuck", file=doorbell)
            threading.Event().wait()
        return work

    dist.broadcast = broadcast
