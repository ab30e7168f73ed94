"""What one pytest process knows of the run: its options, its backends, and its ranks."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING

import pytest

from c10d_cts.backends import survey
from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.registry import Registry
from c10d_cts.backends.survey import Survey
from c10d_cts.fixtures.case import Case
from c10d_cts.fixtures.errors import HarnessError, failure_behind
from c10d_cts.options import LANES, Options, choice
from c10d_cts.placement import Placement

if TYPE_CHECKING:
    from c10d_cts.fixtures.patches import PatchTracker
    from c10d_cts.fixtures.pool import Pool
    from c10d_cts.fixtures.world import World


class Run:
    def __init__(self, config: pytest.Config) -> None:
        """Raises ValueError or BackendError, with one line, on bad options."""
        self.config = config
        self.options = Options.read(config)
        self.registry = Registry()
        self._surveys: dict[Descriptor, Survey] = {}
        self.placement = Placement(self)
        self._imports = [self._importable(name) for name in self.options.backend_imports]
        for module in self._imports:
            self._discover(module)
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
        from c10d_cts.fixtures.pool import Pool, PoolOptions

        preload = self.config.getini("c10d_preload")
        options = PoolOptions(self.options.seed, self.options.time_scale, self._imports, preload)
        pool = Pool(self.config, options)
        self.config.add_cleanup(pool.close)
        return pool

    @property
    def has_pool(self) -> bool:
        return "pool" in vars(self)

    @functools.cached_property
    def patches(self) -> PatchTracker:
        from c10d_cts.fixtures.patches import PatchTracker

        return PatchTracker()

    def world(self, case: Case, item: pytest.Item) -> World:
        from c10d_cts.fixtures.world import World

        return World(self.pool, self.patches, case, item)

    def survey(self, backend: Descriptor) -> Survey:
        if backend not in self._surveys:
            self._surveys[backend] = self._survey(backend)
        return self._surveys[backend]

    def obstacle(self, case: Case, devices_per_rank: int, item: pytest.Item) -> str:
        """Why this machine cannot run the case; empty if it can."""
        backend = case.target.backend
        if self.placement.shares(case, devices_per_rank):
            found = self.placement.sharing_obstacle(case, item)
        else:
            found = self.survey(backend).obstacle(case.target.device, case.size * devices_per_rank)
        if not found and backend.launcher != self.options.launcher:
            return f"{backend.name} needs the {backend.launcher} launcher"
        return found

    def _survey(self, backend: Descriptor) -> Survey:
        try:
            found: Survey = self.pool.probe(survey.survey, backend, self._imports)
        except Exception as error:
            if failure_behind(error) is None:
                raise
            # The backend is here, but broken. Its tests will show how.
            return Survey(device_counts=dict.fromkeys(backend.devices, sys.maxsize))
        return found

    def _importable(self, name: str) -> str:
        """A module beside the user's shell is found, also when it is named by its file."""
        path = self.config.invocation_params.dir / name
        is_file = name.endswith(".py") and path.is_file()
        folder = os.fspath(path.parent if is_file else self.config.invocation_params.dir)
        if folder not in sys.path:
            sys.path.append(folder)
        return path.stem if is_file else name

    def _discover(self, module: str) -> None:
        earlier = self._imports[: self._imports.index(module)]
        try:
            descriptors = self.pool.probe(survey.discover, module, earlier)
        except HarnessError as error:
            raise ValueError(f"importing {module}: {error}") from None
        except Exception as error:
            failure = failure_behind(error)
            if failure is None:
                raise
            from c10d_cts.fixtures.verdict_text import in_one_line

            raise ValueError(f"cannot import {module}: {in_one_line(failure.verdict)}") from None
        for descriptor in descriptors:
            self.registry.add(descriptor)


KEY = pytest.StashKey[Run]()
