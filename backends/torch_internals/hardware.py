"""What only private calls can tell about CUDA, NCCL and XCCL."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from c10d_cts.backends.torch_internals.calls import find
from c10d_cts.backends.torch_internals.groups import group_classes


def cuda_contexts() -> set[int]:
    """The devices on which this process has a context. Asking makes none."""
    has_context = find(torch._C, "_cuda_hasPrimaryContext")
    return {index for index in range(torch.cuda.device_count()) if has_context(index)}


def cuda_sleep(device: torch.device, seconds: float) -> None:
    """Keeps the current stream busy, as long as the device runs at its stated clock rate."""
    kilohertz = find(torch.cuda.get_device_properties(device), "clock_rate")
    find(torch.cuda, "_sleep")(int(1000 * kilohertz * seconds))


def import_what_the_watchdog_needs() -> None:
    """NCCL's watchdog prints a stack before it ends a rank, and imports Inductor to do so.

    That takes seconds at each timeout. Imported here, it is in the fork server for later ranks.
    """
    importlib.import_module("torch._inductor")


@contextlib.contextmanager
def watchdog_held_off(group: dist.ProcessGroup, device: torch.device) -> Iterator[None]:
    """Lifts the timeout of a ProcessGroupNCCL for the ops of the block. Others are left alone.

    Its clock for an op starts before it connects, and a slow connection would end the rank.
    """
    if device.type != "cuda" or getattr(dist, "ProcessGroupNCCL", None) not in group_classes(group):
        yield
        return
    backend: Any = group._get_backend(device)
    set_timeout, own = (
        find(backend, "set_timeout", "_set_default_timeout"),
        backend.options._timeout,
    )
    set_timeout(dist.constants.default_pg_timeout)
    yield
    set_timeout(own)


def nccl_options(blocking: bool) -> Any:
    options = find(dist, "ProcessGroupNCCL").Options()
    options.config.blocking = int(blocking)
    return options


def nccl_communicator(group: dist.ProcessGroup) -> int:
    """The address of the current device's communicator, once it is ready; 0 if there is none."""
    return int(find(group._get_backend(torch.device("cuda")), "_comm_ptr")())


def nccl_communicator_devices(group: dist.ProcessGroup) -> set[int]:
    found = set()
    # Making a device current gives it a context, and one without a context has no communicator.
    for index in cuda_contexts():
        with torch.cuda.device(index):
            if nccl_communicator(group):
                found.add(index)
    return found


def nccl2_communicator_devices(group: dist.ProcessGroup) -> set[int]:
    """Of the one communicator for collectives. nccl2 tells its device only by refusing others."""
    backend = group._get_backend(torch.device("cuda"))
    try:
        find(backend, "memory_stats")()
    except RuntimeError as error:
        if "not initialized" in str(error):
            return set()
        raise
    found = set()
    for index in range(torch.cuda.device_count()):
        with contextlib.suppress(RuntimeError):
            backend.eager_connect_single_device(torch.device("cuda", index))
            found.add(index)
    return found


def nccl_version() -> str:
    """Of the library that is loaded, which LD_PRELOAD can make another than torch was built for."""
    backend = find(dist, "ProcessGroupNCCL")
    read = getattr(backend, "get_runtime_nccl_version", None) or torch.cuda.nccl.version
    return "NCCL " + ".".join(map(str, read()))


def xccl_version() -> str:
    read = getattr(torch._C._distributed_c10d, "get_xccl_version", None)
    return f"oneCCL {read()}" if read else ""
