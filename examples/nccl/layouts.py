"""A tensor that is not contiguous should travel by its values, or be refused. These do neither."""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
values = torch.arange(48.0, device=device).reshape(2, 2, 3, 4)
both = torch.cat([values, values])


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def check(name, output, call, wanted):
    call(output)
    if not torch.equal(output, wanted):
        wrong.append(name)


def send(output):
    dist.send(channels_last(values), 0) if rank else dist.recv(output, 1)


wrong = []
check("recv of channels_last", values * rank, send, values)
check(
    "scatter into a strided view",
    strided(values * 0),
    lambda output: dist.scatter(output, [values, values] if rank else None, src=1),
    values,
)
check(
    "reduce_scatter_tensor of a strided view",
    values * 0,
    lambda output: dist.reduce_scatter_tensor(output, strided(both)),
    values * 2,
)
check(
    "reduce_scatter into channels_last",
    channels_last(values * 0),
    lambda output: dist.reduce_scatter(output, [values, values]),
    values * 2,
)
check(
    "all_gather_into_tensor of channels_last",
    both * 0,
    lambda output: dist.all_gather_into_tensor(output, channels_last(values)),
    both,
)
check(
    "all_to_all_single of channels_last",
    both * 0,
    lambda output: dist.all_to_all_single(output, channels_last(both)),
    both,
)
dist.destroy_process_group()
if wrong and rank == 0:
    sys.exit(f"BUG: wrong values from {', '.join(wrong)}")
