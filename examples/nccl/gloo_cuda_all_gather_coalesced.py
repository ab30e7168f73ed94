"""The functional all-gather of a CUDA tensor should work on gloo, or be refused. It segfaults.

It goes through allgather_coalesced, which reads device memory on the host. DTensor's full_tensor
makes the same call.
"""

import multiprocessing
import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])


def main():
    dist.init_process_group("gloo")
    tensor = torch.ones(7, device=torch.device("cuda", rank))
    functional = torch.ops._c10d_functional
    try:
        gathered = functional.all_gather_into_tensor(tensor, 2, dist.group.WORLD.group_name)
        assert functional.wait_tensor(gathered).sum().item() == 14
    except RuntimeError as error:
        if "unsupported device" not in str(error):
            raise


if __name__ == "__main__":
    # In a process of its own, since the fault may kill it.
    child = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    child.start()
    child.join(12)
    if child.exitcode != 0 and rank == 0:
        ending = "hangs" if child.exitcode is None else f"ends with exit code {child.exitcode}"
        sys.exit(f"BUG: a rank that gathers a CUDA tensor {ending}")
