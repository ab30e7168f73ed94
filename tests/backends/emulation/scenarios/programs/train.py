"""Trains one model in each parallel style on "cuda" and "nccl", and compares with one CPU process.

Run with torchrun --nproc-per-node 2. Arguments: a folder for the checkpoint, and the styles.
"""

import copy
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

RANK, SIZE, STEPS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 3
torch.manual_seed(0)
INPUTS, TARGETS = torch.randn(2, 8, 5, 16)
MODEL = nn.Sequential(
    nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True),
    nn.Linear(16, 32),
    nn.GELU(),
    nn.Linear(32, 16),
)
loss_of = nn.functional.mse_loss


def train(model, backward):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9, foreach=False)
    for _ in range(STEPS):
        optimizer.zero_grad()
        backward()
        optimizer.step()
    return model


def fit(model, inputs, targets, dtype=None):
    def backward():
        with torch.autocast(inputs.device.type, dtype, enabled=dtype is not None):
            loss = loss_of(model(inputs), targets)
        loss.backward()

    return train(model, backward)


def own_share():
    return INPUTS.chunk(SIZE)[RANK].to("cuda"), TARGETS.chunk(SIZE)[RANK].to("cuda")


def sharded(model):
    fully_shard(model[0])
    return fully_shard(model)


def ddp(model):
    return fit(DistributedDataParallel(model), *own_share()).module


def compiled(model):
    fit(torch.compile(DistributedDataParallel(model)), *own_share())
    return model


def autocast(model):
    return fit(DistributedDataParallel(model), *own_share(), torch.bfloat16).module


def fsdp2(model):
    return fit(sharded(model), *own_share())


def tensor_parallel(model):
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    parallelize_module(model, init_device_mesh("cuda", (SIZE,)), plan)
    return fit(model, INPUTS.cuda(), TARGETS.cuda())


def pipeline(model):
    part = model[1:] if RANK else model[:1]
    schedule = Schedule1F1B(PipelineStage(part, RANK, SIZE, torch.device("cuda", RANK)), 4, loss_of)
    if RANK:
        return train(part, lambda: schedule.step(target=TARGETS.cuda()))
    return train(part, lambda: schedule.step(INPUTS.cuda()))


def checkpoint(model):
    """Saved in shards, and loaded whole."""
    whole = copy.deepcopy(model)
    dcp.save(fsdp2(model).state_dict(), checkpoint_id=sys.argv[1])
    dcp.load(whole.state_dict(), checkpoint_id=sys.argv[1])
    return whole


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
wanted = fit(copy.deepcopy(MODEL), INPUTS, TARGETS).state_dict()
for style in sys.argv[2:]:
    tolerance = 0.02 if style == "autocast" else 1e-5
    for name, got in globals()[style](copy.deepcopy(MODEL).to("cuda")).state_dict().items():
        assert got.device == torch.device("cuda", RANK)
        whole = got.full_tensor() if isinstance(got, DTensor) else got
        torch.testing.assert_close(whole.cpu(), wanted[name], atol=tolerance, rtol=0)
    os.write(1, f"{style} matches on rank {RANK}\n".encode())
dist.destroy_process_group()
