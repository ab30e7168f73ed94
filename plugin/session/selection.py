"""Which cases a test becomes, and which of them this run keeps."""

from __future__ import annotations

import dataclasses
import fnmatch
import re

import pytest

from c10d_cts.backends.descriptor import Descriptor, Target, marker_of
from c10d_cts.conformance.requirement import AREAS, MARKER, Requirement
from c10d_cts.fixtures.case import DEFAULT_SIZE, Case, WorldSettings
from c10d_cts.reports.model import Column
from c10d_cts.session.state import Run

CASE_FIXTURE = "_c10d_case"
_DEFAULT_BACKEND = "gloo"
_GPU_LANES = {"gpu", "multi_gpu"}
_THOROUGH_STRETCH = 10


def requirement_of(node: pytest.Item) -> Requirement | None:
    mark = node.get_closest_marker(MARKER)
    return mark.args[0] if mark else None


def case_of(item: pytest.Item) -> Case | None:
    callspec = getattr(item, "callspec", None)
    found: Case | None = callspec.params.get(CASE_FIXTURE) if callspec else None
    return found


def column_of(target: Target) -> Column:
    return Column(target.backend.name, target.variant.name, target.device)


def devices_per_rank(item: pytest.Item) -> int:
    requirement = requirement_of(item)
    return requirement.devices_per_rank if requirement else 1


def case_name(item: pytest.Item, case: Case) -> str:
    """The parameters without backend, variant or device, so that columns line up."""
    whole: str = item.callspec.id  # type: ignore[attr-defined]
    before, _, after = whole.rpartition(case.id)
    return "-".join(filter(None, [f"w{case.size}", before.strip("-"), after.strip("-")]))


def cases(run: Run, test: pytest.Item) -> list[object]:
    """The test's parameters. Raises ValueError, with one line, on a bad `world` marker."""
    settings = _settings(test)
    requirement = requirement_of(test)
    if requirement and run.options.thorough:
        settings = dataclasses.replace(settings, timeout=settings.timeout * _THOROUGH_STRETCH)
    sizes = _sizes(run, settings, requirement)
    for size in sizes:
        settings.check_dies(size)
    parameters: list[object] = []
    for backend in _backends(run, test, requirement):
        for target in _targets(run, backend, requirement):
            for size in sizes:
                case = Case(target, size, settings)
                names = (backend.marker, *target.lanes(size), *run.cluster.lanes(case))
                marks = [getattr(pytest.mark, name) for name in names]
                parameters.append(pytest.param(case, id=case.id, marks=marks))
    return parameters


def is_wanted(run: Run, item: pytest.Item, case: Case) -> bool:
    options = run.options
    requirement = requirement_of(item)
    name = case.target.backend.name
    return (
        (not options.backends or name in options.backends or marker_of(name) in words_of_m(run))
        and (not options.variants or case.target.variant.name in options.variants)
        and (not options.world_sizes or case.size in options.world_sizes)
        and (requirement is None or _is_chosen(run, requirement))
    )


def order(items: list[pytest.Item]) -> None:
    """Run the spec target by target, so that ranks stay warm. Other tests keep their places."""
    targets: dict[Target, int] = {}
    keys = {}
    for place, item in enumerate(items):
        if (requirement := requirement_of(item)) and (case := case_of(item)):
            target = targets.setdefault(case.target, len(targets))
            keys[place] = (target, AREAS.index(requirement.area))
    ordered = [items[place] for place in sorted(keys, key=keys.__getitem__)]
    for place, item in zip(keys, ordered, strict=True):
        items[place] = item


def _is_chosen(run: Run, requirement: Requirement) -> bool:
    areas, patterns = run.options.areas, run.options.requirements
    matches = any(fnmatch.fnmatchcase(requirement.id, pattern) for pattern in patterns)
    return (not areas or requirement.area in areas) and (not patterns or matches)


def _settings(test: pytest.Item) -> WorldSettings:
    """A test's marker adds to those of its class and module."""
    arguments: dict[str, object] = {}
    for mark in reversed(list(test.iter_markers("world"))):
        if len(mark.args) > 1 or (mark.args and "size" in mark.kwargs):
            raise ValueError("only the size can be given without its name, and only once")
        arguments.update(mark.kwargs, **({"size": mark.args[0]} if mark.args else {}))
    return WorldSettings.parse(arguments)


def _sizes(run: Run, settings: WorldSettings, requirement: Requirement | None) -> list[int]:
    asked = run.options.world_sizes
    if requirement is None and not settings.sizes:
        return asked or [DEFAULT_SIZE]
    own = list(settings.sizes or [DEFAULT_SIZE])
    if requirement is not None and requirement.scales:
        return own + [size for size in asked if size > min(own) and size not in own]
    return own


def _backends(run: Run, test: pytest.Item, requirement: Requirement | None) -> list[Descriptor]:
    known = run.registry.names
    marked = {mark.name for mark in test.iter_markers()}
    names = [name for name in known if marker_of(name) in marked]
    if not names:
        fallback = known if requirement else [_DEFAULT_BACKEND]
        # -m then keeps what it wants of these: "not nccl" must leave the default.
        in_m = [name for name in known if marker_of(name) in words_of_m(run)]
        names = [*(run.options.backends or fallback), *in_m]
    return [run.registry.get(name) for name in dict.fromkeys(names)]


def _targets(run: Run, backend: Descriptor, requirement: Requirement | None) -> list[Target]:
    """The spec runs on every variant and device. Other tests do only when asked."""
    all_variants = requirement is not None or bool(run.options.variants)
    all_devices = requirement is not None or bool(_GPU_LANES & words_of_m(run))
    asked = bool(_GPU_LANES & {*words_of_m(run), *run.options.require})
    return [
        target
        for target in backend.targets()
        if (all_variants or target.variant is target.backend.variants[0])
        and (not target.variant.on_request or target.variant.name in run.options.variants)
        and (all_devices or target.device == backend.devices[0])
        and (asked or target.device not in backend.devices_on_request)
    ]


def words_of_m(run: Run) -> set[str]:
    return set(re.findall(r"[\w:+.\-]+", run.config.getoption("markexpr", "")))
