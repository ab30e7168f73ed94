"""After an abort, wait() should raise. It returns True, and the tensor is not reduced."""

import os
import sys

import torch
import torch.distributed as dist

os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
store, tensor = dist.group.WORLD.get_group_store(), torch.ones(1, device=device)
dist.barrier()
if rank == 1:
    store.wait(["aborted"])
    sys.exit()
work = dist.all_reduce(tensor, async_op=True)
dist.group.WORLD.abort()
store.set("aborted", "")
try:
    work.wait()
    torch.cuda.synchronize()
    work.wait()
except RuntimeError:
    sys.exit()
sys.exit(f"BUG: the aborted all_reduce reported success, with {tensor.item()} for 2.0")
