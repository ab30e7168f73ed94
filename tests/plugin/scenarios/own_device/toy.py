"""A vendor's package: two devices of its own type, and a backend with three calls.

Its tensors live in host memory, and a gloo of its own moves them.
"""

import functools
import types

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

current = [0]
carried = []
"""The calls that reached this backend."""


class ToyTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host, device):
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=device
        )
        tensor.host = host
        return tensor

    def tolist(self):
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.namespace == "c10d":
            return communicate(op.__name__.partition(".")[0], *args)
        return compute(op, *args, **kwargs or {})


def on_host(values):
    return tree_map_only(ToyTensor, lambda tensor: tensor.host, values)


def compute(op, *args, **kwargs):
    ours = [each for each in tree_leaves((args, kwargs)) if isinstance(each, ToyTensor)]
    device = kwargs.get("device") or ours[0].device
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    results = op(*on_host(args), **on_host(kwargs))
    if device.type == "cpu":
        return results
    if op._schema.is_mutable:
        return kwargs.get("out", args[0])
    device = torch.device("toy", current[0] if device.index is None else device.index)
    return tree_map_only(torch.Tensor, lambda host: ToyTensor(host, device), results)


def communicate(call, tensors, *rest):
    if call not in ("allreduce_", "broadcast_", "barrier"):
        raise NotImplementedError(f"toy does not support {call}")
    carried.append(call)
    backend = dist.ProcessGroup.unbox(rest[0])._get_backend(torch.device("toy"))
    if call == "barrier":
        return backend.barrier().boxed()
    if call == "allreduce_":
        options = dist.AllreduceOptions()
        options.reduceOp = dist.ReduceOp(dist.ReduceOp.RedOpType(rest[1].op()))
        return tensors, backend.allreduce(on_host(tensors), options).boxed()
    return tensors, backend.broadcast(on_host(tensors[0]), rest[1]).boxed()


def set_device(device):
    current[0] = device if isinstance(device, int) else torch.device(device).index


def copy_from(source, target, non_blocking=False):
    on_host(target).copy_(on_host(source))
    return target


DEVICES = types.SimpleNamespace(
    is_available=lambda: True,
    is_initialized=lambda: True,
    device_count=lambda: 2,
    current_device=lambda: current[0],
    set_device=set_device,
    synchronize=lambda device=None: None,
    manual_seed_all=lambda seed: None,
    _is_in_bad_fork=lambda: False,
)
_setup_privateuseone_for_python_backend("toy", DEVICES)
KERNELS = torch.library.Library("aten", "IMPL")
KERNELS.impl("_copy_from", copy_from, "PrivateUse1")
for factory in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
    KERNELS.impl(factory, functools.partial(compute, factory), "PrivateUse1")

dist.Backend.register_backend("toyccl", dist.ProcessGroupGloo, devices=["toy"])
