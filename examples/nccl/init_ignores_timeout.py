"""If a peer never joins the first op, a rank should give up at the timeout. It waits for ever."""

import os
import threading
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", timeout=timedelta(seconds=5))
if rank == 0:
    threading.Timer(10, lambda: [print("BUG: still waiting", flush=True), os._exit(1)]).start()
    try:
        dist.all_reduce(torch.ones(1, device=device))
    except RuntimeError as error:
        print(error, flush=True)
os._exit(0)
