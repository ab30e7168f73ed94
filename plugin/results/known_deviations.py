"""The expectations that apply to each target of a run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable
from importlib.metadata import version
from pathlib import Path

from c10d_cts.backends.descriptor import Target
from c10d_cts.backends.registry import Registry
from c10d_cts.reports.expectations import model
from c10d_cts.reports.expectations.model import Expectation
from c10d_cts.reports.model import Result
from c10d_cts.session.items import column_of


class KnownDeviations:
    def __init__(self, files: Iterable[Path], registry: Registry, use_shipped: bool) -> None:
        """`use_shipped` adds each backend's own file to `files`. Raises ExpectationsError."""
        self._own = [entry for path in files for entry in model.load(path)]
        self._registry = registry
        self._use_shipped = use_shipped
        self._by_target: dict[Target, list[Expectation]] = {}

    def load(self, targets: Iterable[Target], requirements: Collection[str]) -> None:
        """Raises ExpectationsError, as when an entry names an unknown backend or requirement."""
        load, backends = functools.cache(model.load), self._registry.names
        for target in targets:
            path = target.backend.expectations
            shipped = load(path) if path and self._use_shipped else []
            # A file may serve backends that this run lacks, but then it also names its own.
            if not any(_names(entry, target) for entry in shipped):
                model.check_names(shipped, "backend", backends)
            self._by_target[target] = [*(_under_own_name(e, target) for e in shipped), *self._own]
        model.check_names(self._own, "backend", backends)
        for entries in (self._own, *self._by_target.values()):
            model.check_names(entries, "requirement", requirements)

    def apply(self, target: Target, result: Result) -> Result:
        """The result, marked as expected or not."""
        return model.apply(self._by_target[target], result, _torch_version())

    def is_listed(self, target: Target, requirement: str, case: str) -> bool:
        column = column_of(target)._asdict()
        passing = Result(requirement, "", "", **column, case=case, world_size=0, status="pass")
        return bool(self.apply(target, passing).reason)


@functools.cache
def _torch_version() -> str:
    return version("torch")


def _names(entry: Expectation, target: Target) -> bool:
    patterns = entry.patterns.get("backend", ())
    return any(model.matches(target.member, pattern) for pattern in patterns)


def _under_own_name(entry: Expectation, target: Target) -> Expectation:
    """A pair deviates where its member does."""
    if not _names(entry, target):
        return entry
    return dataclasses.replace(entry, patterns={**entry.patterns, "backend": [target.backend.name]})
