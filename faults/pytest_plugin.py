"""A pytest plugin that runs the spec on chosen faults, and writes down how each case ended."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path

import pytest

from c10d_cts.conformance.catalogue import FOLDER
from c10d_cts.conformance.requirement import TRAIT
from c10d_cts.fixtures.verdicts.failures import failure_behind
from c10d_cts.results import status
from c10d_cts.session.items import (
    CASE_FIXTURE,
    case_name,
    case_of,
    requirement_of,
)
from faults.catalogue import FAULTS
from faults.outcome import Outcome

_UNAIMED_SECONDS = 10.0
"""In the whole matrix a fault may hang many cases, and each costs this much."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", type=Path, help="write a line of JSON for each case here")
    parser.addoption("--aimed-only", action="store_true", help="run only aims and controls")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Collecting every case for every fault would take longer than running the aimed ones."""
    requirement = requirement_of(metafunc.definition)
    if requirement and metafunc.config.option.aimed_only:
        chosen = [FAULTS[name] for name in metafunc.config.getoption("--c10d-backend")]
        aimed = [
            fault.name
            for fault in chosen
            if any(aim.requirement == requirement.id for aim in fault.aims + fault.controls)
        ]
        # A test that is marked with no backend would get them all.
        for name in aimed or [chosen[0].name]:
            metafunc.definition.add_marker(name)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    places = {}
    for item in items:
        requirement, case = requirement_of(item), case_of(item)
        fault = FAULTS[case.target.backend.name]
        aim = fault.expectation(requirement.id, case_name(item, case))
        if requirement.level == TRAIT or (aim is None and config.option.aimed_only):
            continue
        if aim is None:
            _set_deadline(item, _UNAIMED_SECONDS)
        elif aim.status == "hang":
            # No slow machine can turn a hang into anything else. The others keep their deadline.
            _set_deadline(
                item, fault.hang_seconds if config.option.aimed_only else _UNAIMED_SECONDS
            )
        # Controls go first: they leave their ranks warm for what follows.
        places[item] = (fault.name, aim not in fault.controls)
    config.hook.pytest_deselected(items=[item for item in items if item not in places])
    items[:] = sorted(places, key=places.__getitem__)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    error = call.excinfo.value if call.excinfo else None
    if call.when == "call" or error is not None:
        case = case_of(item)
        outcome = Outcome(
            case.target.backend.name,
            requirement_of(item).id,
            case_name(item, case),
            *status.classify(error),
            by_the_requirement=error is not None and _is_the_requirements_doing(error),
        )
        with item.config.option.outcomes.open("a") as file:
            print(json.dumps(dataclasses.asdict(outcome)), file=file)
    return (yield)


def _set_deadline(item: pytest.Item, seconds: float) -> None:
    case = case_of(item)
    settings = dataclasses.replace(case.settings, timeout=seconds)
    item.callspec.params[CASE_FIXTURE] = dataclasses.replace(case, settings=settings)


def _is_the_requirements_doing(error: BaseException) -> bool:
    """Whether the test's body hung, crashed or failed an assertion of the spec's."""
    failure = failure_behind(error)
    if failure is None or failure.verdict.starting:
        return False
    verdict = failure.verdict
    if verdict.outcome != "fail":
        return True
    raised = [rank.raised for rank in verdict.causes]
    return all(
        each is not None
        and each.type_name == "AssertionError"
        and Path(each.raised_in).resolve().is_relative_to(FOLDER.resolve())
        for each in raised
    )
