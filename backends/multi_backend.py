"""A pair such as "cpu:gloo,cuda:nccl", described by its members' descriptors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from c10d_cts.backends.descriptor import Descriptor, DescriptorError, Target

# torch grants the first two by a backend's name, and splits a pair only if every member can split.
_LOST_IN_A_PAIR = {"default_backend", "monitored_barrier", "split"}


@dataclass(frozen=True, eq=False)
class Pair(Descriptor):
    sides: Mapping[str, Descriptor] = field(default_factory=dict)
    """For each device type, its member's claims, variants and hooks under the pair's name."""

    def targets(self) -> list[Target]:
        return [Target(side, v, kind) for kind, side in self.sides.items() for v in side.variants]


def pair(name: str, members: Mapping[str, Descriptor]) -> Pair:
    """Raises DescriptorError."""
    imports = list(dict.fromkeys(module for each in members.values() for module in each.imports))
    launcher = next((each.launcher for each in members.values() if each.launcher != "fork"), "fork")
    remedy = " ".join(dict.fromkeys(each.remedy for each in members.values() if each.remedy))
    sides = {}
    for device, member in members.items():
        if member.described and device not in member.devices:
            raise DescriptorError(f"backend {name!r}: {member.name} does not run on {device}")
        sides[device] = replace(
            member,
            name=name,
            devices=list(members),
            features=set(member.device_features.get(device, member.features)) - _LOST_IN_A_PAIR,
            device_features={},
            devices_on_request=(),
            imports=imports,
            launcher=launcher,
        )
    variants = {variant.name: variant for side in sides.values() for variant in side.variants}
    return Pair(
        name,
        variants=list(variants.values()),
        imports=imports,
        launcher=launcher,
        remedy=remedy,
        sides=sides,
    )
