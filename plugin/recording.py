"""Where reports arrive (under xdist, the controller): the report, the table, `--require`."""

from __future__ import annotations

import dataclasses
import platform
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pytest

from c10d_cts.reports import tally
from c10d_cts.reports.model import Clause, Report, Result, Timing, Trait
from c10d_cts.run import Run

if TYPE_CHECKING:
    from c10d_cts.reports.baseline import Baseline

_QUIET_STATUSES = {"not_run": ("not run", ""), "unsupported": ("unsupported", "u")}
_LISTED_FINDINGS = 30


class Recorder:
    """A pytest plugin. With no requirement in the run, and no flag of ours, it does nothing."""

    def __init__(self, run: Run, baseline: Baseline | None) -> None:
        self._run = run
        self._baseline = baseline
        self._timings: list[Timing] = []
        self.plan: dict[str, Any] = {}
        self.ran: set[str] = set()
        """The backends and lanes on which some test's body ran."""
        self._results: dict[str, Result] = {}
        self._begun: dict[str, Result] = {}
        self._traits: list[Trait] = []
        self._report: Report | None = None
        self._problems: list[str] = []
        self._lost_a_worker = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._lost_a_worker |= error is not None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.plan = self.plan or getattr(report, "c10d_plan", {})
        self.ran.update(getattr(report, "c10d_ran", ()))
        self._timings += [Timing(**row) for row in getattr(report, "c10d_timings", ())]
        if hasattr(report, "c10d_begun"):
            self._begun[report.nodeid] = Result(**report.c10d_begun)
        elif hasattr(report, "c10d_result"):
            self._results[report.nodeid] = Result(**report.c10d_result)
        elif hasattr(report, "c10d_trait"):
            self._traits.append(Trait(**report.c10d_trait))
        elif report.failed and report.nodeid in self._begun:  # Its xdist worker died.
            self._results[report.nodeid] = dataclasses.replace(
                self._begun[report.nodeid],
                status="error",
                expected=False,
                detail=report.longreprtext,
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        result = getattr(report, "c10d_result", None)
        if result is None or not report.skipped:
            return None
        if result["status"] in _QUIET_STATUSES and not result["reason"]:
            category, letter = _QUIET_STATUSES[result["status"]]
            return category, letter, category.upper()
        return None

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        options = self._run.options
        if exitstatus == pytest.ExitCode.USAGE_ERROR or session.config.option.collectonly:
            return
        missing = [name for name in options.require if name not in self.ran]
        self._problems = [f"{name} was required, but nothing ran on it" for name in missing]
        if self._baseline:
            self._timings = self._baseline.judge(self._timings)
            self._problems += self._baseline.problems(self._timings)
        if self._results or self.plan.get("results") or self._traits or self._timings:
            interrupted = exitstatus == pytest.ExitCode.INTERRUPTED or self._lost_a_worker
            self._report = self._assemble(interrupted)
            self._write(self._report)
        if self._problems and exitstatus in (
            pytest.ExitCode.OK,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is not None:
            from c10d_cts.reports import render

            terminalreporter.section("c10d-cts")
            findings = tally.unexpected(self._report)
            for first, *others in findings[:_LISTED_FINDINGS]:
                more = f" and {len(others)} more" if others else ""
                terminalreporter.line(
                    f"unexpected {first.status}: {first.requirement} [{first.case}]{more} "
                    f"on {first.column.label}",
                    red=True,
                )
            if len(findings) > _LISTED_FINDINGS:
                terminalreporter.line(f"... and {len(findings) - _LISTED_FINDINGS} more", red=True)
            width = self._run.config.get_terminal_writer().fullwidth
            for line in render.terminal(self._report, width):
                terminalreporter.line(line)
            if folder := self._run.options.report_dir:
                terminalreporter.line(f"report: {folder / 'index.html'}")
        for problem in self._problems:
            terminalreporter.line(f"c10d-cts: {problem}", red=True)

    def _assemble(self, interrupted: bool) -> Report:
        only_timed = bool(self._timings) and not self.plan
        backends = {self._run.registry.get(row.backend) for row in self._timings}
        virtual = {*self.plan.get("virtual", ()), *(each.name for each in backends if each.virtual)}
        planned = {name: Result(**row) for name, row in self.plan.get("results", {}).items()}
        results = {**planned, **self._begun, **self._results}
        spec = [Clause(**clause) for clause in self.plan.get("spec", ())]
        position = {clause.id: at for at, clause in enumerate(spec)}
        return Report(
            suite=version("c10d-cts"),
            complete=(bool(self.plan) or only_timed)
            and not interrupted
            and len(results) == len(self._results),
            filtered=self.plan.get("filtered", True),
            seed=self._run.options.seed,
            environment={
                "torch": version("torch"),
                "python": platform.python_version(),
                "platform": f"{platform.system()} {platform.machine()}",
            },
            spec=spec,
            results=sorted(results.values(), key=lambda r: position.get(r.requirement, 0)),
            traits=sorted(self._traits, key=lambda t: (position.get(t.trait, 0), t.column, t.case)),
            virtual=sorted(virtual),
            timings=self._timings,
        )

    def _write(self, report: Report) -> None:
        from c10d_cts.reports import render

        if folder := self._run.options.report_dir:
            try:
                render.write(report, folder)
            except OSError as error:
                self._problems.append(f"cannot write the report to {folder}: {error}")


KEY = pytest.StashKey[Recorder]()
