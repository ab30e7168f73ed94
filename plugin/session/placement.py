"""Which devices a case gets: its own, shared between its ranks, or none."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from c10d_cts.backends import visible_devices
from c10d_cts.backends.descriptor import Descriptor, Target
from c10d_cts.backends.detection import availability
from c10d_cts.fixtures.case import Case, WorldSettings
from c10d_cts.fixtures.verdicts.failures import failure_behind
from c10d_cts.session.cluster import Cluster
from c10d_cts.session.worlds import WorldFactory


class Placement:
    def __init__(
        self,
        config: pytest.Config,
        worlds: WorldFactory,
        cluster: Cluster,
        survey: Callable[[Descriptor], availability.Survey],
    ) -> None:
        self._config = config
        self._worlds = worlds
        self._cluster = cluster
        self._survey = survey
        self._worker = getattr(config, "workerinput", None)
        self._sharing_skip_reasons: dict[tuple[str, str], str] = {}

    def shares(self, case: Case, devices_per_rank: int = 1) -> bool:
        """Whether some of the case's ranks sit on one device."""
        target = case.target
        if target.device == "cpu" or devices_per_rank > 1 or not target.backend.can_share_device:
            return False
        return 0 < self._count(target) < self._cluster.local_size(case)

    def sharing_skip_reason(self, case: Case, item: pytest.Item) -> str:
        """Why ranks cannot share a device here; empty if they can. Tried once for a backend."""
        key = (case.target.backend.name, case.target.device)
        if key not in self._sharing_skip_reasons:
            self._sharing_skip_reasons[key] = self._try_sharing(case.target, item)
        return self._sharing_skip_reasons[key]

    @contextlib.contextmanager
    def leased(self, case: Case, devices_per_rank: int, alone: bool) -> Iterator[Case]:
        """Hold the case's devices. Yields the case, with those first among the visible ones."""
        if self._worker is None:  # Without xdist, one test runs at a time.
            yield case
            return
        from c10d_cts.fixtures.controller.device_locks import lease

        # Each worker has emulated devices of its own, and shares only the processors.
        kind = "cpu" if case.target.emulated else case.target.device
        needed = case.size * devices_per_rank
        count = 1 if kind == "cpu" else self._count(case.target)
        names = visible_devices.visible(kind, needed if count == sys.maxsize else count)
        first = int(self._worker["workerid"].removeprefix("gw")) * needed % len(names)
        variable = visible_devices.VARIABLES.get(kind)
        if variable in case.settings.env:  # The test has chosen for itself.
            needed = len(names)
        elif variable and first:
            names = names[first:] + names[:first]
            env = {**case.settings.env, variable: ",".join(names)}
            case = dataclasses.replace(case, settings=dataclasses.replace(case.settings, env=env))
        with lease(self._folder, (f"{kind}-{name}" for name in names[:needed]), alone):
            yield case

    @functools.cached_property
    def _folder(self) -> Path:
        assert self._worker is not None
        own = getattr(self._config.option, "basetemp", None)
        parent = Path(own).parent if own else Path(tempfile.gettempdir())
        folder = parent / f"c10d-cts-leases-{self._worker['testrunuid']}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def _count(self, target: Target) -> int:
        return self._survey(target.backend).device_counts.get(target.device, 0)

    def _try_sharing(self, target: Target, item: pytest.Item) -> str:
        from c10d_cts.fixtures.verdicts.formatting import in_one_line

        count = self._count(target)
        plainest = dataclasses.replace(target, variant=target.backend.variants[0])
        crowded = Case(plainest, count + 1, WorldSettings(one_host=True))
        try:
            with (
                self.leased(crowded, 1, alone=False) as case,
                contextlib.closing(self._worlds.create(case, item)) as ranks,
            ):
                ranks.run(availability.reduce_once)
        except Exception as error:
            failure = failure_behind(error)
            if failure is None:
                raise
            why = in_one_line(failure.verdict)
            return f"this machine has {count} {target.device} device(s), and sharing failed: {why}"
        return ""
