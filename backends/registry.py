"""Every backend that a run can name: built in, installed, imported on request, or paired."""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from c10d_cts.backends.builtin import DESCRIPTORS
from c10d_cts.backends.descriptor import Descriptor, DescriptorError, members_of
from c10d_cts.backends.did_you_mean import unknown
from c10d_cts.backends.multi_backend import pair

ENTRY_POINT_GROUP = "c10d_cts.backends"


class BackendError(Exception):
    """A backend's name or descriptor is wrong. The message is one line."""


class Registry:
    def __init__(self, load: Callable[[EntryPoint], Descriptor]) -> None:
        # An entry point is loaded only once it is asked for: it may import torch, or crash.
        self._load = load
        self._known: dict[str, Descriptor | EntryPoint] = {d.name: d for d in DESCRIPTORS}
        self._known.update({e.name: e for e in entry_points(group=ENTRY_POINT_GROUP)})

    @property
    def names(self) -> list[str]:
        return list(self._known)

    def knows(self, name: str) -> bool:
        members = members_of(name).values() or [name]
        return name in self._known or all(member in self._known for member in members)

    def add(self, descriptor: Descriptor) -> None:
        if descriptor.described or descriptor.name not in self._known:
            self.replace(descriptor)

    def replace(self, descriptor: Descriptor) -> None:
        self._known[descriptor.name] = descriptor

    def get(self, name: str) -> Descriptor:
        if name not in self._known:
            self._known[name] = self._pair(name)
        found = self._known[name]
        if isinstance(found, EntryPoint):
            found = self._known[name] = self._load(found)
        return found

    def _pair(self, name: str) -> Descriptor:
        try:
            if members := members_of(name):
                return pair(name, {device: self.get(each) for device, each in members.items()})
        except DescriptorError as error:
            raise BackendError(str(error)) from None
        raise BackendError(unknown("backend", name, self._known))
