"""An unbound group should follow its tensors to a second device, as nccl does. nccl2 refuses.

Needs four devices.
"""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
dist.init_process_group("nccl2")
refusal = None
try:
    for index in (rank, rank + 2):
        torch.cuda.set_device(index)
        dist.all_reduce(torch.ones(1, device="cuda"))
except RuntimeError as error:
    if "is bound to device" not in str(error):
        raise
    refusal = error
dist.destroy_process_group()
if refusal and rank == 0:
    sys.exit(f"BUG: {refusal}")
