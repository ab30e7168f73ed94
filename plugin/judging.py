"""Where tests run: each requirement's outcome becomes a result, held against the expectations."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
from collections.abc import Generator, Sequence
from importlib.metadata import version
from typing import Any

import pytest

from c10d_cts import selection, status
from c10d_cts.backends.names import unknown
from c10d_cts.conformance import catalogue
from c10d_cts.conformance.requirement import TRAIT, Requirement
from c10d_cts.fixtures.case import Case
from c10d_cts.fixtures.pytest_internals import plain_failure
from c10d_cts.reports import expectations
from c10d_cts.reports.model import Clause, Result, Trait, cut
from c10d_cts.run import Run

RETURNED = pytest.StashKey[Sequence[Any]]()
"""What the ranks of a trait's test returned."""


def is_claimed(requirement: Requirement, case: Case) -> bool:
    return set(requirement.needs) <= case.target.features


class Judge:
    """A pytest plugin, registered when a run has requirements or expectations."""

    def __init__(self, run: Run) -> None:
        """Raises ExpectationsError."""
        self._run = run
        self._own = [entry for path in run.options.expect for entry in expectations.load(path)]
        self._expectations: dict[str, list[expectations.Expectation]] = {}
        self._deselected: dict[str, Requirement] = {}
        self._deselected_backends: set[str] = set()
        self._owes_plan = False
        self.plan: dict[str, Any] = {}
        """What this run set out to do, as plain data that xdist can carry."""

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            requirement, case = selection.requirement_of(item), selection.case_of(item)
            if requirement and case:
                self._deselected[requirement.id] = requirement
                self._deselected_backends.add(case.target.backend.name)

    def prepare(self, items: Sequence[pytest.Item]) -> None:
        """Raises ExpectationsError or ValueError, with one line."""
        chosen = [
            (item, requirement, case)
            for item in items
            if (requirement := selection.requirement_of(item)) and (case := selection.case_of(item))
        ]
        declared = {requirement.id: requirement for _, requirement, _ in chosen}
        backends = {case.target.backend for _, _, case in chosen}
        known = {**catalogue.requirements(), **self._deselected, **declared}
        for pattern in self._run.options.requirements:
            if not fnmatch.filter(known, pattern):
                raise ValueError(unknown("requirement", pattern, known))
        for backend in backends:
            shipped = expectations.load(backend.expectations) if backend.expectations else []
            self._expectations[backend.name] = [*shipped, *self._own]
        for entries in (self._own, *self._expectations.values()):
            expectations.check_names(entries, "requirement", known)
        partial = any(backend.name in self._deselected_backends for backend in backends)
        self.plan = {
            "filtered": partial or len(declared) < len(known) or self._picked_by_id(),
            "virtual": sorted(backend.name for backend in backends if backend.virtual),
            "spec": [dataclasses.asdict(_clause(r)) for r in known.values() if r.id in declared],
            "results": {
                item.nodeid: vars(_result(item, requirement, case))
                for item, requirement, case in chosen
                if requirement.level != TRAIT
            },
        }
        self._owes_plan = hasattr(self._run.config, "workerinput")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._owes_plan:  # Now, since a worker that is interrupted or dies says no more.
            report.c10d_plan, self._owes_plan = self.plan, False  # type: ignore[attr-defined]
        requirement, case = selection.requirement_of(item), selection.case_of(item)
        if requirement is None or case is None:
            return report
        error = call.excinfo.value if call.excinfo else None
        result = _result(item, requirement, case)
        if call.when != "call" and error is None:
            if call.when == "setup" and requirement.level != TRAIT:
                report.c10d_begun = vars(result)  # type: ignore[attr-defined]
            return report
        outcome, detail = status.classify(error)
        result = dataclasses.replace(
            result,
            status=outcome,
            detail=cut(detail),
            seconds=round(call.duration, 4),
            shared_device=call.when == "call"
            and outcome != "not_run"
            and self._run.placement.shares(case, requirement.devices_per_rank),
        )
        if requirement.level == TRAIT:
            _record_trait(item, report, result)
        else:
            result = expectations.apply(
                self._expectations[result.backend], result, _torch_version()
            )
            report.c10d_result = vars(result)  # type: ignore[attr-defined]
            _restate(item, report, result)
        return report

    def _picked_by_id(self) -> bool:
        return any("::" in argument for argument in self._run.config.args)


@functools.cache
def _torch_version() -> str:
    return version("torch")


def _clause(declared: Requirement) -> Clause:
    return Clause(
        declared.id,
        declared.area,
        declared.level,
        declared.sentence,
        declared.basis,
        list(declared.needs),
    )


def _result(item: pytest.Item, requirement: Requirement, case: Case) -> Result:
    return Result(
        requirement.id,
        requirement.area,
        requirement.level,
        case.target.backend.name,
        case.target.variant.name,
        case.target.device,
        selection.case_name(item, case),
        case.size,
        "not_run",
        is_claimed(requirement, case),
        detail="the run ended before this case",
    )


def _restate(item: pytest.Item, report: pytest.TestReport, result: Result) -> None:
    """pytest fails exactly the unexpected results."""
    if not result.expected:
        path, line, _ = item.location
        report.outcome = "failed"
        report.longrepr = plain_failure(result.detail, path, (line or 0) + 1)
    elif report.failed:
        report.outcome = "skipped"
        why = result.reason or "the backend does not claim this"
        report.wasxfail = f"{result.status}: {why}"


def _record_trait(item: pytest.Item, report: pytest.TestReport, result: Result) -> None:
    if result.status in ("not_run", "error") or report.skipped:
        return
    seen = [value for value in item.stash.get(RETURNED, ()) if value is not None]
    words = [{True: "yes", False: "no"}[v] if isinstance(v, bool) else str(v) for v in seen]
    value = " / ".join(dict.fromkeys(words))
    if result.status != "pass":
        value = {"fail": "fails"}.get(result.status, result.status)
        report.outcome, report.longrepr = "passed", None
    trait = Trait(result.requirement, result.area, *result.column, result.case, value)
    report.c10d_trait = vars(trait)  # type: ignore[attr-defined]
