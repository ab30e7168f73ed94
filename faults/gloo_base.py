"""Faults in what only gloo offers: real gloo under another name, with a patch or two."""

from __future__ import annotations

import pickle
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


class GlooFault:
    """The methods here are sound. A fault overrides one."""

    def monitored_barrier(
        self, group: dist.ProcessGroup, timeout: timedelta, wait_all_ranks: bool
    ) -> None:
        group.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)

    def flight_records(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return records

    @classmethod
    def register(cls, name: str) -> None:
        def create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
            if not dist.is_initialized():
                cls()._patch_torch()
            return dist.ProcessGroupGloo(store, rank, size, timeout)

        dist.Backend.register_backend(name, create, devices=["cpu"])

    def _patch_torch(self) -> None:
        native = torch._C._distributed_c10d
        sound_dump = native._dump_fr_trace

        def dump() -> bytes:
            trace = pickle.loads(sound_dump())
            return pickle.dumps({**trace, "entries": self.flight_records(trace.get("entries", []))})

        # torch's own function refuses every backend that is not named gloo.
        def monitored_barrier(
            group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
        ) -> None:
            timeout = timeout or dist.default_pg_timeout
            self.monitored_barrier(group or dist.group.WORLD, timeout, wait_all_ranks)

        native._dump_fr_trace, dist.monitored_barrier = dump, monitored_barrier
