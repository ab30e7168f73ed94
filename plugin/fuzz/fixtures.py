"""Giving the requirements of `programs` their ranks, their steering and their time to shrink."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

import pytest

from c10d_cts.backends.descriptor import Target
from c10d_cts.conformance.catalogue import FOLDER
from c10d_cts.fixtures.case import Case
from c10d_cts.options import Options, Overrides
from c10d_cts.session.items import (
    case_name,
    requirement_of,
)
from c10d_cts.session.worlds import WorldFactory

if TYPE_CHECKING:
    from c10d_cts.conformance.programs.avoidance import Steering
    from c10d_cts.conformance.programs.fresh_runs import FreshRunner
    from c10d_cts.conformance.programs.search import Search
    from c10d_cts.fixtures.world import World

IsListed = Callable[[Target, str, str], bool]
"""Whether a deviation is listed for this requirement and case."""

_LEAST_DEADLINE = 0.4
_LEAST_DEADLINE_ON_DEVICES = 6.0
"""A communicator takes seconds to make."""
_SIZES = range(1, 6)


class Searcher:
    """A pytest plugin. It imports torch only once a test asks for a search."""

    def __init__(
        self, options: Options, worlds: WorldFactory, is_listed: IsListed, overrides: Overrides
    ) -> None:
        self._options = options
        self._worlds = worlds
        self._themes = overrides.themes
        self._ends_at = overrides.ends_at
        self._is_listed = is_listed
        self._shrinking_left = options.script_seconds

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "c10d_theme" in metafunc.fixturenames:
            from c10d_cts.conformance.programs.generation import THEMES

            metafunc.parametrize("c10d_theme", list(self._themes or THEMES))

    @pytest.fixture
    def c10d_search(self, request: pytest.FixtureRequest, world: World) -> Iterator[Search]:
        pytest.importorskip("hypothesis", reason="generated programs need hypothesis")
        from c10d_cts.conformance.programs.search import Search

        _redirect_hypothesis_home(request.config)
        item, case = request.node, world.case
        requirement = requirement_of(item)
        assert requirement is not None
        own = (requirement.id, case_name(item, case).partition("-")[2])
        steering = self.steering(case, own)
        seed = f"{self._options.seed}/{world.seed_name}"
        with contextlib.closing(self.fresh_runner(case, item)) as fresh_runner:
            yield Search(
                world, fresh_runner, steering, seed, functools.partial(self.time_to_shrink, 1 / 3)
            )

    def steering(self, case: Case, own: tuple[str, str] = ("", "")) -> Steering:
        """A deviation at any world size counts. A case does not steer around its `own` entry."""
        from c10d_cts.conformance.programs.avoidance import Steering

        def is_listed(requirement: str, name: str) -> bool:
            cases = (f"w{size}-{name}".rstrip("-") for size in {*_SIZES, case.size})
            return (requirement, name) != own and any(
                self._is_listed(case.target, requirement, each) for each in cases
            )

        return Steering(case.target.features, is_listed)

    def fresh_runner(self, case: Case, item: pytest.Item) -> FreshRunner:
        from c10d_cts.conformance.programs.fresh_runs import FreshRunner

        def new_world(size: int, deadline: float) -> World:
            settings = dataclasses.replace(case.settings, fresh=True, timeout=deadline)
            world = self._worlds.create(
                dataclasses.replace(case, size=size, settings=settings), item
            )
            world.fail_on_usage_errors = False
            return world

        least = _LEAST_DEADLINE_ON_DEVICES if is_on_hardware(case.target) else _LEAST_DEADLINE
        return FreshRunner(new_world, case.settings.timeout, least)

    @contextlib.contextmanager
    def time_to_shrink(self, share: float) -> Iterator[float]:
        """One failure gets at most this share of the run's time for shrinking."""
        start = monotonic()
        # A case that is still shrinking when the run's time is up would lose its result.
        left = min(self._shrinking_left, (self._ends_at - start) / 2)
        try:
            yield max(0, min(left, share * self._options.script_seconds))
        finally:
            self._shrinking_left -= monotonic() - start


def is_on_hardware(target: Target) -> bool:
    return "gpu" in target.lanes(1)


def _redirect_hypothesis_home(config: pytest.Config) -> None:
    """`c10d-cts` leaves no .hypothesis folder where it is run."""
    if config.rootpath == FOLDER and hasattr(config, "cache"):
        from hypothesis.configuration import set_hypothesis_home_dir

        with contextlib.suppress(OSError):
            set_hypothesis_home_dir(config.cache.mkdir("hypothesis"))
