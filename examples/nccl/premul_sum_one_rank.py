"""PREMUL_SUM should scale each input. In a reduce-scatter on one rank, it does not."""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl")
alone, _ = dist.new_subgroups(1)
given, output = torch.ones(2, 1, device=device)
dist.reduce_scatter_tensor(output, given, dist._make_nccl_premul_sum(0.5), alone)
got = output.item()
dist.destroy_process_group()
if got != 0.5:
    sys.exit(f"BUG: got {got}, wanted 0.5")
