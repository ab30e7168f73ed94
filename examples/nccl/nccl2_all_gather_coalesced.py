"""all_gather_coalesced should fill one output list for each rank. nccl2 fills one for each input.

With as many inputs as ranks, as here, the result is silently transposed. Otherwise the call raises.
"""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl2", device_id=device)
inputs = [torch.tensor([10 * rank + at], device=device) for at in range(2)]
outputs = [[torch.zeros_like(each) for each in inputs] for _ in range(2)]
dist.all_gather_coalesced(outputs, inputs)
got, wanted = [[each.item() for each in row] for row in outputs], [[0, 1], [10, 11]]
dist.destroy_process_group()
if got != wanted and rank == 0:
    sys.exit(f"BUG: got {got}, wanted {wanted}")
