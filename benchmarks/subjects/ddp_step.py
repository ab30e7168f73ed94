"""Prints the median seconds of a small transformer's DDP step, on two ranks under torchrun."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

backend = sys.argv[1]
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu")
if backend == "nccl":
    torch.cuda.set_device(device)
dist.init_process_group(backend)
layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)]
model = nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Linear(128, 1000)).to(device)
model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(1000, (8, 64), device=device)
seconds = []
for _ in range(45):
    start = time.perf_counter()
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    loss.item()  # Waits for the whole step.
    seconds.append(time.perf_counter() - start)
if dist.get_rank() == 0:
    print(statistics.median(seconds[5:]))
dist.destroy_process_group()
