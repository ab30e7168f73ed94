"""A timeout in a call's options should bound that call. The group's timeout applies instead."""

import os
import threading
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
dist.barrier()
if rank == 1:
    dist.group.WORLD.get_group_store().wait(["never set"])
threading.Timer(5, lambda: [print("BUG: still waiting", flush=True), os._exit(1)]).start()
options = dist.AllreduceOptions()
options.timeout = timedelta(seconds=0.5)
# If the timeout counted, the watchdog would end this rank with SIGABRT.
dist.group.WORLD.allreduce([torch.ones(1, device=device)], options).wait()
torch.cuda.synchronize()
