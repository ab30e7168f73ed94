"""A channels_last tensor should travel by its values, or be refused. It arrives permuted."""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl2", device_id=device)
values = torch.arange(48.0, device=device).reshape(2, 2, 3, 4)
given = values.contiguous(memory_format=torch.channels_last)
received, gathered = torch.zeros_like(values), [torch.zeros_like(values) for _ in range(2)]
if rank == 0:
    dist.recv(received, 1)
else:
    dist.send(given, 0)
dist.all_gather(gathered, given)
outputs = {"recv": received, "all_gather": gathered[1]}
wrong = [name for name, output in outputs.items() if not torch.equal(output, values)]
dist.destroy_process_group()
if wrong and rank == 0:
    sys.exit(f"BUG: wrong values from {' and '.join(wrong)}")
