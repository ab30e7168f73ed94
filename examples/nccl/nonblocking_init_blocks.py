"""A nonblocking init should return before its peer begins. On torch 2.14 it waits for the peer."""

import os
import threading

import torch
import torch.distributed as dist

os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"
rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
if rank == 0:
    threading.Timer(10, lambda: [print("BUG: init still waits", flush=True), os._exit(1)]).start()
    dist.init_process_group("nccl", device_id=device)
os._exit(0)
