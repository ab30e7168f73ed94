"""What this machine has. Runs in a throwaway rank, since it imports backends and counts devices."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from c10d_cts.backends.descriptor import Descriptor


@dataclass(frozen=True)
class Survey:
    missing: str = ""
    """Why the backend cannot run here; empty if it can."""
    device_counts: dict[str, int] = field(default_factory=dict)

    def obstacle(self, device: str, needed: int) -> str:
        """Why a case that needs so many devices cannot run; empty if it can."""
        if self.missing or device == "cpu":
            return self.missing
        count = self.device_counts[device]
        if count >= needed:
            return ""
        return f"needs {needed} {device} device(s), and this machine has {count}"


def survey(descriptor: Descriptor, imports: Sequence[str]) -> Survey:
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        return Survey(f"torch {torch.__version__} is built without torch.distributed")
    for module in imports:
        importlib.import_module(module)
    for module in descriptor.imports:
        try:
            importlib.import_module(module)
        except ImportError as error:
            return Survey(f"cannot import {module}: {error}")
    if not dist.is_backend_available(descriptor.name):
        return Survey(f"torch {torch.__version__} has no {descriptor.name} backend")
    return Survey(device_counts={device: _count(device) for device in descriptor.devices})


def reduce_once(rank: Any) -> None:
    """Shows that a world works at all."""
    import torch
    import torch.distributed as dist

    tensor = torch.ones(1, device=rank.device)
    dist.all_reduce(tensor)
    if tensor.item() != rank.world_size:
        raise RuntimeError(f"all_reduce gave {tensor.item()} for {rank.world_size} ones")


def discover(module_name: str, earlier: Sequence[str]) -> list[Descriptor]:
    """Import a module, and describe the backends that it registers or has descriptors for."""
    from c10d_cts.backends.torch_internals.groups import registered_backends

    for name in earlier:
        importlib.import_module(name)
    before = registered_backends()
    module = importlib.import_module(module_name)
    found = []
    for name, devices in registered_backends().items():
        # torch may have loaded the module already, through its own entry point group.
        if name not in before or name != "fake":
            present = [device for device in devices if _count(device)]
            found.append(Descriptor(name, devices=present or devices[:1], described=False))
    return found + [value for value in vars(module).values() if isinstance(value, Descriptor)]


def _count(device: str) -> int:
    import torch

    module = getattr(torch, device, None)
    return int(module.device_count()) if module is not None and module.is_available() else 0
