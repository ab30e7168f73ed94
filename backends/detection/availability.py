"""What this machine has. Runs in a throwaway rank, since it imports backends and counts devices."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint
from types import ModuleType
from typing import Any

from c10d_cts.backends.descriptor import Descriptor, DescriptorError, members_of


@dataclass(frozen=True)
class Survey:
    missing: str = ""
    """Why the backend cannot run here; empty if it can."""
    device_counts: dict[str, int] = field(default_factory=dict)
    missing_variants: dict[str, str] = field(default_factory=dict)
    """Why each of these variants cannot run here."""

    def skip_reason(self, device: str, needed: int) -> str:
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
    members = members_of(descriptor.name)
    for name in members.values() or [descriptor.name]:
        if not dist.is_backend_available(name):
            if descriptor.imports and not members:
                return Survey(f"importing {', '.join(descriptor.imports)} does not register {name}")
            return Survey(f"torch {torch.__version__} has no {name} backend")
    for device, name in members.items():
        # Init makes every member, whichever device a test then uses.
        if not device_count(device):
            return Survey(f"{name} needs a {device} device, and this machine has none")
    skip_reasons = {each.name: each.skip_reason(torch.__version__) for each in descriptor.variants}
    return Survey(
        device_counts={device: device_count(device) for device in descriptor.devices},
        missing_variants={name: why for name, why in skip_reasons.items() if why},
    )


def common(hosts: Sequence[tuple[str, Survey]]) -> Survey:
    """What all of these hosts have. They run one version of torch, and so the same variants."""
    for host, found in hosts:
        if found.missing:
            return Survey(f"on {host}: {found.missing}")
    first = hosts[0][1]
    least = {kind: min(s.device_counts[kind] for _, s in hosts) for kind in first.device_counts}
    return replace(first, device_counts=least)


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
            present = [device for device in devices if device_count(device)]
            found.append(Descriptor(name, devices=present or devices[:1], described=False))
    return found + list(descriptors_in(module).values())


def descriptors_in(module: ModuleType) -> dict[str, Descriptor]:
    # Not isinstance, which would wake any lazy proxy that the module holds.
    return {name: each for name, each in vars(module).items() if issubclass(type(each), Descriptor)}


def load_entry_point(entry: EntryPoint) -> Descriptor:
    module = importlib.import_module(entry.module)
    descriptor: Any = module
    for attribute in (entry.attr or "").split("."):
        descriptor = getattr(descriptor, attribute, None)
    if not isinstance(descriptor, Descriptor) or descriptor.name != entry.name:
        raise DescriptorError(f"it must be a c10d_cts.Descriptor named {entry.name!r}")
    return descriptor if descriptor.imports else replace(descriptor, imports=[entry.module])


def device_count(device: str) -> int:
    import torch

    module = getattr(torch, device, None)
    return int(module.device_count()) if module is not None and module.is_available() else 0
