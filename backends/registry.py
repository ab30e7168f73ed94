"""Every backend that a run can name: built in, installed, or imported on request."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points

from c10d_cts.backends.builtin import DESCRIPTORS
from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.names import unknown

ENTRY_POINT_GROUP = "c10d_cts.backends"


class BackendError(Exception):
    """A backend's name or descriptor is wrong. The message is one line."""


class Registry:
    def __init__(self) -> None:
        # An entry point is loaded only once it is asked for: it may import torch.
        self._known: dict[str, Descriptor | EntryPoint] = {d.name: d for d in DESCRIPTORS}
        self._known.update({e.name: e for e in entry_points(group=ENTRY_POINT_GROUP)})

    @property
    def names(self) -> list[str]:
        return list(self._known)

    def add(self, descriptor: Descriptor) -> None:
        if descriptor.described or descriptor.name not in self._known:
            self._known[descriptor.name] = descriptor

    def get(self, name: str) -> Descriptor:
        if name not in self._known:
            raise BackendError(unknown("backend", name, self._known))
        found = self._known[name]
        if isinstance(found, EntryPoint):
            found = self._known[name] = _load(found)
        return found


def _load(entry: EntryPoint) -> Descriptor:
    where = f"the {ENTRY_POINT_GROUP} entry point {entry.name!r} ({entry.value})"
    try:
        descriptor = entry.load()
    except Exception as error:
        raise BackendError(f"{where} raised {error!r}") from error
    if not isinstance(descriptor, Descriptor) or descriptor.name != entry.name:
        raise BackendError(f"{where} must be a c10d_cts.Descriptor named {entry.name!r}")
    return descriptor
