"""What one pytest process knows of the run: its options, its backends, and its ranks."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

import pytest

from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.detection.availability import Survey
from c10d_cts.fixtures.case import Case
from c10d_cts.options import LANES, Options, choice
from c10d_cts.session.cluster import Cluster
from c10d_cts.session.discovery import Discovery
from c10d_cts.session.placement import Placement

if TYPE_CHECKING:
    from c10d_cts.fixtures.controller.pool import Pool
    from c10d_cts.fixtures.protocol.monkeypatch_replay import PatchTracker
    from c10d_cts.fixtures.world import World


class Run:
    def __init__(self, config: pytest.Config) -> None:
        """Raises ValueError or BackendError, with one line, on bad options."""
        self.config = config
        self.options = Options.read(config)
        self.exit_code = 2
        """For the other hosts to end with. Until the session ends, it is that of bad usage."""
        self._first_env = dict(os.environ)
        self.discovery = Discovery(self)
        self.registry = self.discovery.registry
        self.placement = Placement(self)
        self.cluster = Cluster(self)
        self.cluster.meet()
        self.discovery.find_backends()
        chosen = [self.registry.get(name) for name in self.options.backends]
        for name in self.options.require:
            choice("backend or lane", name, [*self.registry.names, *LANES])
        if self.options.variants:
            chosen = chosen or [self.registry.get(name) for name in self.registry.names]
            variants = {variant.name for backend in chosen for variant in backend.variants}
            for name in self.options.variants:
                choice("variant", name, variants)

    @functools.cached_property
    def pool(self) -> Pool:
        # Imported late: a run in which no test asks for ranks pays for none of this.
        from c10d_cts.fixtures.controller.pool import Pool, PoolOptions
        from c10d_cts.fixtures.launchers.base import LaunchOptions

        own = self.options
        options = PoolOptions(own.seed, own.time_scale, self.discovery.imports, own.launcher)
        preload = self.config.getini("c10d_preload")
        launch = LaunchOptions(own.time_scale, preload, own.mpirun, own.hosts, self._first_env)
        pool = Pool(self.config, options, launch)
        self.config.add_cleanup(lambda: pool.close(self.exit_code))
        return pool

    @property
    def hosts(self) -> list[str]:
        return self.cluster.hosts

    @property
    def has_pool(self) -> bool:
        return "pool" in vars(self)

    @functools.cached_property
    def patches(self) -> PatchTracker:
        from c10d_cts.fixtures.protocol.monkeypatch_replay import PatchTracker

        return PatchTracker()

    def world(self, case: Case, item: pytest.Item) -> World:
        from c10d_cts.fixtures.world import World

        return World(self.pool, self.patches, case, item)

    def survey(self, backend: Descriptor) -> Survey:
        return self.discovery.survey(backend)

    def skip_reason(self, case: Case, devices_per_rank: int, item: pytest.Item) -> str:
        """Why this machine cannot run the case; empty if it can."""
        if loss := self.pool.launchers.loss:
            return loss
        survey = self.survey(case.target.backend)
        missing = survey.missing or survey.missing_variants.get(case.target.variant.name)
        if found := missing or self.cluster.skip_reason(case, item):
            return found
        if self.placement.shares(case, devices_per_rank):
            return self.placement.sharing_skip_reason(case, item)
        return survey.skip_reason(
            case.target.device, self.cluster.local_size(case) * devices_per_rank
        )


KEY = pytest.StashKey[Run]()
