"""When a rank never comes, the other should give up at the group's timeout. It waits for ever."""

import os
import threading
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
if rank == 0:
    threading.Timer(10, lambda: [print("BUG: still waiting", flush=True), os._exit(1)]).start()
    try:
        dist.init_process_group("nccl", timeout=timedelta(seconds=2))
        dist.all_reduce(torch.ones(1, device=device))
    except RuntimeError as error:
        print(error, flush=True)
os._exit(0)
