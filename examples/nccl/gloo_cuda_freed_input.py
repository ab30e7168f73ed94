"""An async reduce-scatter should keep its input alive. On gloo, a new tensor gets its memory."""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("gloo")
given, output = torch.ones(2048, device=device), torch.zeros(1024, device=device)
dist.reduce_scatter_tensor(output, given)  # The first call's allocations may wait for the device.
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(2_000_000_000)
    work = dist.reduce_scatter_tensor(output, given, async_op=True)
del given
others = [torch.full([2048], -1.0, device=device) for _ in range(8)]
work.wait()
got = output[0].item()
dist.destroy_process_group()
if got != 2 and rank == 0:
    sys.exit(f"BUG: the sum of two ones is {got}")
