"""What a backend declares about itself. Descriptors are read without importing torch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from c10d_cts.backends.names import unknown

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


@dataclass(frozen=True)
class Seat:
    """Where one rank sits."""

    index: int
    local_rank: int
    local_size: int
    shares_device: bool
    """Its host has more ranks than devices."""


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


@dataclass(frozen=True, eq=False)
class Descriptor:
    """A backend's claims. Hooks run inside ranks, so they import torch when called."""

    name: str
    devices: Sequence[str] = ("cpu",)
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
    complaints: Callable[[], Sequence[str]] | None = None
    """What the backend has seen its caller do wrong. Any entry fails a user's test."""
    device_features: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Replaces `features` on these device types."""
    devices_on_request: Collection[str] = ()
    """Those of `devices` that run only when a GPU lane is asked for."""
    rank_env: Callable[[Seat], Mapping[str, str]] | None = None
    """Variables for one rank, set before it makes its group."""
    can_share_device: bool = False
    """Ranks may share a device where there are too few, if a trial shows that this works."""
    library_version: Callable[[], str] | None = None
    """The name and version of the library behind the backend, recorded beside timings."""
    described: bool = True
    """False for a backend known only from `register_backend`; it is always probed."""

    def __post_init__(self) -> None:
        if isinstance(self.expectations, str):
            object.__setattr__(self, "expectations", Path(self.expectations))
        for attribute in ("devices", "features", "imports"):
            if isinstance(getattr(self, attribute), str):
                raise ValueError(f"backend {self.name!r}: {attribute} must be a list, not a string")
        if not self.devices or not self.variants:
            raise ValueError(f"backend {self.name!r} needs at least one device and one variant")
        for feature in itertools.chain(self.features, *self.device_features.values()):
            if feature not in FEATURES:
                raise ValueError(f"backend {self.name!r}: {unknown('feature', feature, FEATURES)}")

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
        parts = [self.backend.name]
        if self.variant.name != "default":
            parts.append(self.variant.name)
        if self.device != self.backend.devices[0]:
            parts.append(self.device)
        return "-".join(parts)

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
