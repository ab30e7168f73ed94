"""A message should need only its two ranks. As a group's first call, it waits for all of them.

The group has a third rank, which does nothing, and so needs no process. nccl and nccl-lazy finish.
"""

import os
import threading

import torch
import torch.distributed as dist


def give_up():
    if rank == 0:
        print("BUG: a send from rank 0 to rank 1 waits for rank 2", flush=True)
    os._exit(int(rank == 0))


rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
tensor = torch.ones(1, device=device)
dist.init_process_group("nccl2", rank=rank, world_size=3)
threading.Timer(12 if rank else 10, give_up).start()
if rank == 0:
    dist.send(tensor, 1)
else:
    dist.recv(tensor, 0)
torch.cuda.synchronize()
os._exit(0)
