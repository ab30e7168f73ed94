"""Where tests run: each requirement's outcome becomes a result, held against the expectations."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import shlex
from collections.abc import Generator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

from c10d_cts.backends.descriptor import Target
from c10d_cts.backends.did_you_mean import unknown
from c10d_cts.conformance import catalogue
from c10d_cts.conformance.requirement import TRAIT, Requirement
from c10d_cts.fixtures.case import Case
from c10d_cts.fixtures.compat.pytest_internals import plain_failure
from c10d_cts.fuzz.fixtures import Searcher
from c10d_cts.reports.expectations import model
from c10d_cts.reports.model import Result, Trait, cut
from c10d_cts.repro import writing
from c10d_cts.repro.verifying import ReproVerifier
from c10d_cts.results import controller, status
from c10d_cts.session import selection
from c10d_cts.session.state import Run

RETURNED = pytest.StashKey[Sequence[Any]]()
"""What the ranks of a trait's test returned."""


def is_claimed(requirement: Requirement, case: Case) -> bool:
    return set(requirement.needs) <= case.target.features


class ResultBuilder:
    """A pytest plugin, which leaves every test that is not a requirement alone."""

    def __init__(self, run: Run) -> None:
        """Raises ExpectationsError."""
        self._run = run
        self._own = [entry for path in run.options.expect for entry in model.load(path)]
        self._expectations: dict[Target, list[model.Expectation]] = {}
        self._deselected: dict[str, Requirement] = {}
        self._owes_plan = False
        self.plan: controller.Plan = {}
        self.searcher = Searcher(run, self._is_listed)
        self.heeds_shipped = True
        """Whether the backends' own expectations files count."""
        self.command = ""
        """What runs a failing case again, where `c10d-cts run` cannot."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, options = session.config, self._run.options
        config.pluginmanager.register(self.searcher, "c10d-cts-searcher")
        if options.report_dir and controller.KEY in config.stash:
            verifier = ReproVerifier(options.report_dir, options.script_seconds)
            config.pluginmanager.register(verifier, "c10d-cts-prover")
            config.stash[controller.KEY].amenders.append(verifier.amend)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            requirement, case = selection.requirement_of(item), selection.case_of(item)
            if requirement and case:
                self._deselected[requirement.id] = requirement

    def prepare(self, items: Sequence[pytest.Item]) -> None:
        """Raises ExpectationsError or ValueError, with one line."""
        chosen = [
            (item, requirement, case)
            for item in items
            if (requirement := selection.requirement_of(item)) and (case := selection.case_of(item))
        ]
        declared = {requirement.id: requirement for _, requirement, _ in chosen}
        known = {**catalogue.requirements(), **self._deselected, **declared}
        for pattern in self._run.options.requirements:
            if not fnmatch.filter(known, pattern):
                raise ValueError(unknown("requirement", pattern, known))
        load = functools.cache(model.load)
        for target in {case.target for _, _, case in chosen}:
            path = target.backend.expectations
            shipped = load(path) if path and self.heeds_shipped else []
            # A file may serve backends that this run lacks, but then it also names its own.
            if not any(_names(entry, target) for entry in shipped):
                model.check_names(shipped, "backend", self._run.registry.names)
            self._expectations[target] = [
                *(_under_own_name(e, target) for e in shipped),
                *self._own,
            ]
        model.check_names(self._own, "backend", self._run.registry.names)
        for entries in (self._own, *self._expectations.values()):
            model.check_names(entries, "requirement", known)
        self.plan = {
            item.nodeid: vars(_result(item, requirement, case))
            for item, requirement, case in chosen
            if requirement.level != TRAIT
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
            self._record(item, case, report, result, error)
        return report

    def report_also(self, item: pytest.Item, suffix: str, error: BaseException) -> None:
        """Give a test that is running one more result, whose case ends in the suffix."""
        requirement, case = selection.requirement_of(item), selection.case_of(item)
        assert requirement is not None
        assert case is not None
        outcome, detail = status.classify(error)
        result = _result(item, requirement, case)
        result = dataclasses.replace(
            result, case=f"{result.case}-{suffix}", status=outcome, detail=cut(detail)
        )
        path, line, name = item.location
        nodeid, location = (f"{item.nodeid[:-1]}-{suffix}]", (path, line, f"{name[:-1]}-{suffix}]"))
        report = pytest.TestReport(nodeid, location, {}, "failed", detail, "call")
        self._record(item, case, report, result, error)
        item.ihook.pytest_runtest_logreport(report=report)

    def _record(
        self,
        item: pytest.Item,
        case: Case,
        report: pytest.TestReport,
        result: Result,
        error: BaseException | None,
    ) -> None:
        run = self._run
        result = model.apply(self._expectations[case.target], result, _torch_version())
        if result.status in ("fail", "hang", "crash") or result.deviates or not result.expected:
            rerun = self.command or writing.rerun_command(run, item, result)
            result = dataclasses.replace(result, rerun=rerun)
        if offer := writing.offer(run, self.searcher, item, result, error):
            result = dataclasses.replace(result, repro=offer.path)
            report.c10d_offer = list(offer)  # type: ignore[attr-defined]
        report.c10d_result = vars(result)  # type: ignore[attr-defined]
        _restate(item, report, result, run.options.report_dir)

    def _is_listed(self, target: Target, requirement: str, case: str) -> bool:
        passing = Result(requirement, "", "", *selection.column_of(target), case, 0, "pass")
        return bool(model.apply(self._expectations[target], passing, _torch_version()).reason)


@functools.cache
def _torch_version() -> str:
    return version("torch")


def _names(entry: model.Expectation, target: Target) -> bool:
    patterns = entry.patterns.get("backend", ())
    return any(model.matches(target.member, pattern) for pattern in patterns)


def _under_own_name(entry: model.Expectation, target: Target) -> model.Expectation:
    """A pair deviates where its member does."""
    if not _names(entry, target):
        return entry
    return dataclasses.replace(entry, patterns={**entry.patterns, "backend": [target.backend.name]})


def _result(item: pytest.Item, requirement: Requirement, case: Case) -> Result:
    return Result(
        requirement.id,
        requirement.area,
        requirement.level,
        *selection.column_of(case.target),
        selection.case_name(item, case),
        case.size,
        "not_run",
        is_claimed(requirement, case),
        detail="the run ended before this case",
    )


def _restate(
    item: pytest.Item, report: pytest.TestReport, result: Result, folder: Path | None
) -> None:
    """pytest fails exactly the unexpected results."""
    if not result.expected:
        path, line, _ = item.location
        report.outcome = "failed"
        script = result.repro and folder and f"python {shlex.quote(str(folder / result.repro))}"
        ways = {"to see it alone": script, "to run it again": result.rerun}
        footer = "".join(f"\n{title}: {way}" for title, way in ways.items() if way)
        report.longrepr = plain_failure(
            f"{result.detail}\n{footer}".rstrip(), path, (line or 0) + 1
        )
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


KEY = pytest.StashKey[ResultBuilder]()
