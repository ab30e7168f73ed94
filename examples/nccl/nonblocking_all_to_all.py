"""all_to_all_single should work on a nonblocking communicator. It raises "NCCL Error 7"."""

import os

import torch
import torch.distributed as dist

os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"
rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
try:
    dist.all_to_all_single(*torch.ones(2, 2, device=device))
except RuntimeError as error:
    print(f"BUG: {error}", flush=True)
    os._exit(1)
dist.destroy_process_group()
