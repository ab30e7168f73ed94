"""gloo should send a CUDA tensor, or refuse it. It gives the device's address to the socket.

The sender raises "Bad address", or aborts if it is gloo's own thread that makes the write.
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
    try:
        if rank == 0:
            dist.send(tensor, 1)
        else:
            dist.recv(tensor, 0)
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
        sys.exit(f"BUG: a rank that sends a CUDA tensor {ending}")
