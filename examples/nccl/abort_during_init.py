"""Abort should end a nonblocking init that another thread waits for. On torch 2.11 it hangs."""

import os
import threading
import time

import torch
import torch.distributed as dist

os.environ.update(TORCH_NCCL_USE_COMM_NONBLOCKING="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
if rank == 0:
    threading.Timer(10, lambda: [print("BUG: still waiting", flush=True), os._exit(1)]).start()
    dist.init_process_group("nccl", device_id=device)
    threading.Thread(target=dist.all_reduce, args=[torch.ones(1, device=device)]).start()
    time.sleep(1)
    dist.group.WORLD.abort()
os._exit(0)
