"""When a rank never comes, the other should give up at the group's timeout. It waits for ever."""

import os
import threading
from datetime import timedelta

import torch
import torch.distributed as dist


def give_up():
    print("BUG: still waiting after 10 s, with a timeout of 2 s", flush=True)
    os._exit(1)


rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
if rank == 0:
    tensor = torch.ones(1, device=device)
    threading.Timer(10, give_up).start()
    try:
        dist.init_process_group("nccl2", timeout=timedelta(seconds=2))
        dist.all_reduce(tensor)
    except RuntimeError as error:
        print(error, flush=True)
os._exit(0)
