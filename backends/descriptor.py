"""What a backend declares about itself. Descriptors are read without importing torch."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from c10d_cts.backends.aliases import field_alias
from c10d_cts.backends.did_you_mean import unknown

FEATURES = {
    "abort": "Abort frees pending operations with an error.",
    "any_source": "A receive can take a message from any rank.",
    "average": "ReduceOp.AVG works as it is documented for NCCL.",
    "default_backend": "It is the backend that init chooses for its device type.",
    "device_binding": "A group can be bound to one indexed device.",
    "flight_recorder": "Operations are written to the flight recorder.",
    "futures": "A collective's Work gives a future.",
    "graphs": "Operations can be captured in a device graph, and replayed.",
    "monitored_barrier": "monitored_barrier works.",
    "nonblocking_init": "Eager init can return before the peers arrive.",
    "profiler": "Operations appear in torch.profiler.",
    "split": "split_group works.",
    "store_init": "Ranks meet through a store or an init method.",
    "stream_wait": "wait holds up the current stream, and not the host.",
    "streams": "Operations are ordered on device streams.",
    "tags": "Receives are matched to sends by tag.",
    "timeouts": "Operations give up at their timeout.",
    "watchdog": "A timeout ends the rank, though nobody waits. Follows from timeout_ends_rank.",
}

_NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]*")


class DescriptorError(ValueError):
    """A descriptor is wrong. The message is one line."""


def members_of(name: str) -> dict[str, str]:
    """For a pair such as "cpu:gloo,cuda:nccl", each device type's backend. Otherwise empty."""
    if ":" not in name and "," not in name:
        return {}
    members: dict[str, str] = {}
    for part in name.split(","):
        device, _, member = part.partition(":")
        if not _NAME.fullmatch(device) or not _NAME.fullmatch(member):
            raise DescriptorError(
                f"backend {name!r}: write a pair as in 'cpu:gloo,cuda:nccl', "
                "in lower case and without spaces"
            )
        if device in members:
            raise DescriptorError(f"backend {name!r} names the device type {device} twice")
        members[device] = member
    return members


def marker_of(name: str) -> str:
    """A backend's name as markers, test ids and file names can hold it."""
    return re.sub("[:,]", "_", name)


@dataclass(frozen=True)
class RankPlacement:
    """Where one rank sits."""

    index: int
    local_rank: int
    local_size: int
    shares_device: bool
    """Its host has more ranks than devices."""


Seat = RankPlacement  # The name in 0.1.


@dataclass(frozen=True, eq=False)
class Variant:
    """A named set of environment and options under which the spec runs once more."""

    name: str = "default"
    env: Mapping[str, str] = field(default_factory=dict)
    bind_device: bool = False
    """Pass the rank's device as `device_id`, which makes init eager."""
    options: Callable[[], Any] | None = None
    """Called in each rank to make `pg_options`."""
    timeout_ends_rank: bool | None = None
    """Overrides the descriptor's."""
    on_request: bool = False
    """Runs only when `--variant` names it."""
    torch: str = ""
    """The versions of torch that have it, such as ">=2.8". On others it is not run."""

    def __post_init__(self) -> None:
        for name, value in self.env.items():
            if not isinstance(name, str) or not isinstance(value, str):
                raise DescriptorError(
                    f"variant {self.name!r}: env must map names to strings, not {name!r}: {value!r}"
                )
        try:
            SpecifierSet(self.torch)
        except InvalidSpecifier:
            raise DescriptorError(
                f"variant {self.name!r}: torch must be a range such as '>=2.8', not {self.torch!r}"
            ) from None

    def skip_reason(self, torch_version: str) -> str:
        """Why this torch cannot run the variant; empty if it can."""
        if not self.torch or Version(torch_version).base_version in SpecifierSet(self.torch):
            return ""
        return f"the {self.name} variant needs torch {self.torch}, not {torch_version}"

    obstacle = skip_reason  # The name in 0.1.


@dataclass(frozen=True)
class Nonblocking:
    """How a backend's nonblocking init is chosen."""

    options: Callable[[bool], Any]
    """Makes `pg_options` that ask for blocking (True) or nonblocking (False) init."""
    variable: str
    """The environment variable that chooses nonblocking with 1, and blocking with 0."""
    timeout_variable: str
    """The environment variable that bounds the wait for a communicator, in seconds."""
    query: Callable[[Any], object] | None = None
    """Asks a group for something that only a finished communicator can answer."""


@field_alias("complaints", "usage_errors")
@dataclass(frozen=True, eq=False)
class Descriptor:
    """A backend's claims. Hooks run inside ranks, so they import torch when called."""

    name: str
    """What `init_process_group` is given: a registered name, or a pair."""
    devices: Sequence[str] = ()
    """By default the CPU, or the device types that a pair names."""
    features: Collection[str] = ()
    variants: Sequence[Variant] = (Variant(),)
    imports: Sequence[str] = ()
    """Modules that register the backend; each rank imports them first."""
    launcher: str = "fork"
    expectations: Path | None = None
    timeout_ends_rank: bool = False
    """A timeout or a dead peer ends the process, where other backends raise."""
    abort_env: Mapping[str, str] = field(default_factory=dict)
    """Turns off the backend's own error handling, for tests that abort."""
    nonblocking: Nonblocking | None = None
    virtual: bool = False
    """The devices are simulated, so results say nothing about hardware."""
    communicator_devices: Callable[[Any], Collection[int]] | None = None
    """Given a group, the device indices on which this rank holds a communicator."""
    usage_errors: Callable[[], Sequence[str]] | None = None
    """What the backend has seen its caller do wrong. Any entry fails a user's test."""
    device_features: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Replaces `features` on these device types."""
    devices_on_request: Collection[str] = ()
    """Those of `devices` that run only when a GPU lane is asked for."""
    rank_env: Callable[[RankPlacement], Mapping[str, str]] | None = None
    """Variables for one rank, set before it makes its group."""
    can_share_device: bool = False
    """Ranks may share a device where there are too few, if a trial shows that this works."""
    library_version: Callable[[], str] | None = None
    """The name and version of the library behind the backend, recorded beside timings."""
    remedy: str = ""
    """What would bring the backend to a machine that lacks it, for `c10d-cts doctor`."""
    described: bool = True
    """False for a backend known only from `register_backend`; it is always probed."""

    def __post_init__(self) -> None:
        if isinstance(self.expectations, str):
            object.__setattr__(self, "expectations", Path(self.expectations))
        paired = members_of(self.name)
        if problem := self._problem(paired):
            raise DescriptorError(f"backend {self.name!r}: {problem}")
        object.__setattr__(self, "devices", tuple(self.devices or paired or ["cpu"]))

    def _problem(self, paired: Collection[str]) -> str:
        if not paired and not _NAME.fullmatch(self.name):
            return "a name has lower-case letters, digits and the signs _.+-"
        for attribute in ("devices", "features", "imports", "devices_on_request"):
            if isinstance(getattr(self, attribute), str):
                return f"{attribute} must be a list, not a string"
        if not self.variants or not all(isinstance(each, Variant) for each in self.variants):
            return "variants must be a list of at least one Variant"
        if len({variant.name for variant in self.variants}) < len(self.variants):
            return "two variants have the same name"
        for feature in itertools.chain(self.features, *self.device_features.values()):
            if feature not in FEATURES:
                return unknown("feature", feature, FEATURES)
        for device in self.devices:
            if paired and device not in paired:
                return unknown("device type", device, paired)
        return ""

    @property
    def marker(self) -> str:
        return marker_of(self.name)

    def targets(self) -> list[Target]:
        return [Target(self, v, device) for device in self.devices for v in self.variants]


@dataclass(frozen=True)
class Target:
    """One backend, in one variant, on one device type: a column of the report."""

    backend: Descriptor
    variant: Variant
    device: str

    @property
    def id(self) -> str:
        parts = [self.backend.marker]
        if self.variant.name != "default":
            parts.append(self.variant.name)
        if self.device != self.backend.devices[0]:
            parts.append(self.device)
        return "-".join(parts)

    @property
    def member(self) -> str:
        """The backend that serves this device type: a member of a pair, or the backend itself."""
        return members_of(self.backend.name).get(self.device, self.backend.name)

    @property
    def timeout_ends_rank(self) -> bool:
        own = self.variant.timeout_ends_rank
        return self.backend.timeout_ends_rank if own is None else own

    @property
    def features(self) -> set[str]:
        claimed = set(self.backend.device_features.get(self.device, self.backend.features))
        return claimed | {"watchdog"} if self.timeout_ends_rank else claimed

    def lanes(self, world_size: int) -> tuple[str, ...]:
        if self.device == "cpu" or self.backend.virtual:
            return ("cpu",)
        return ("gpu",) if world_size == 1 else ("gpu", "multi_gpu")
