"""Where the suite's `perf` tests run: their settings, and their rows on the way to the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pytest

from c10d_cts.conformance.timing.settings import Settings
from c10d_cts.fixtures.case import DEFAULT_SIZE, Case
from c10d_cts.fixtures.verdicts.failures import failure_behind
from c10d_cts.options import CANNOT_TIME_EMULATION, Options
from c10d_cts.reports.model import Timing, cut
from c10d_cts.results import status
from c10d_cts.session import selection
from c10d_cts.session.items import (
    case_of,
    column_of,
)
from c10d_cts.session.placement import Placement

if TYPE_CHECKING:
    from c10d_cts.reports.analysis.baseline import Baseline

_FIXTURE = "c10d_timings"
_SHARED_DEVICE_BYTES = 16 << 20
"""Ranks that share a device talk through sockets, where gigabytes take minutes and show nothing."""
_RECORDER = pytest.StashKey["TimingRecorder"]()


class TimingRecorder:
    """One test's rows."""

    def __init__(self, settings: Settings, baseline: Baseline | None, blank: Timing) -> None:
        self.rows: list[Timing] = []
        self._settings = settings
        self._baseline = baseline
        self._blank = blank

    def begin(self, setup: dict[str, Any]) -> None:
        self._blank = dataclasses.replace(self._blank, **setup)
        try:
            if self._baseline:
                self._baseline.check_hardware(self._blank.column, self._blank.hardware)
        except ValueError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)

    def fill(self, measure: Callable[[Settings], Iterable[dict[str, Any]]]) -> list[dict[str, Any]]:
        shared = self._blank.shared_device
        no_bus: dict[str, Any] = {"algbw_gbs": None, "busbw_gbs": None} if shared else {}

        def attempt(settings: Settings) -> list[Timing]:
            return [dataclasses.replace(self._blank, **row | no_bus) for row in measure(settings)]

        def again(doubtful: list[Timing]) -> list[Timing]:
            sizes = tuple(row.bytes for row in doubtful if row.count) or self._settings.sizes
            return attempt(dataclasses.replace(self._settings, sizes=sizes))

        rows = attempt(self._settings)
        self.rows = self._baseline.confirm(rows, again) if self._baseline else rows
        return [vars(row) for row in self.rows]


class Timer:
    """A pytest plugin."""

    def __init__(self, config: pytest.Config, options: Options, placement: Placement) -> None:
        """Raises ValueError, with one line, on a bad flag or baseline."""
        self._options = options
        self._placement = placement
        if options.emulated and "perf" in options.require:
            raise ValueError(CANNOT_TIME_EMULATION)
        self.settings = Settings.parse(lambda name: config.getoption(f"--c10d-{name}"))
        if self.settings.root >= min(options.world_sizes or [DEFAULT_SIZE]):
            raise ValueError(f"the root, {self.settings.root}, must be below the world size")
        self.baseline: Baseline | None = None
        if (path := config.getoption("--c10d-baseline")) is not None:
            from c10d_cts.reports.analysis import baseline

            if self.settings.cycles < baseline.LEAST_ROUNDS:
                raise ValueError(f"a baseline needs at least {baseline.LEAST_ROUNDS} run_cycles")
            self.baseline = baseline.Baseline(config.invocation_params.dir / path)
            folder = options.report_dir
            if folder and (folder / "report.json").resolve() == self.baseline.path.resolve():
                raise ValueError(
                    f"this run's report would replace its baseline in {folder}: "
                    "give it another report-dir"
                )

    @pytest.fixture(name=_FIXTURE)
    def recorder(self, request: pytest.FixtureRequest, _c10d_case: Case) -> TimingRecorder:
        """For the suite's own timing tests."""
        shared = self._placement.shares(_c10d_case)
        blank = dataclasses.replace(self._blank(request.node, _c10d_case), shared_device=shared)
        settings = self.settings
        if shared and blank.op != "kernels" and request.config.getoption("--c10d-maxbytes") is None:
            small = tuple(size for size in settings.sizes if size <= _SHARED_DEVICE_BYTES)
            settings = dataclasses.replace(settings, sizes=small or settings.sizes[:1])
        made = request.node.stash[_RECORDER] = TimingRecorder(settings, self.baseline, blank)
        return made

    def is_wanted(self, item: pytest.Item) -> bool:
        op = op_of(item)
        if op is None:
            return True
        asked = "perf" in {*selection.words_of_m(item.config), *self._options.require}
        return asked and op in self.settings.ops and not self._options.emulated

    def rows(
        self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> list[Timing]:
        """What this phase of a test measured. An op that the backend lacks becomes a skip."""
        case = case_of(item) if call.when == "call" or call.excinfo else None
        if case is None or op_of(item) is None:
            return []
        rows = item.stash[_RECORDER].rows if _RECORDER in item.stash and call.when == "call" else []
        if call.excinfo and not rows:
            outcome, detail = status.classify(call.excinfo.value)
            if outcome == "unsupported":
                failure = failure_behind(call.excinfo.value)
                raised = failure.verdict.raised if failure else None
                detail = raised.message if raised else str(call.excinfo.value)
                report.outcome, report.longrepr = "skipped", (str(item.path), 0, detail)
            rows = [
                dataclasses.replace(self._blank(item, case), status=outcome, detail=cut(detail))
            ]
        return rows

    def _blank(self, item: pytest.Item, case: Case) -> Timing:
        backend, variant, device, _ = column_of(case.target)
        op = op_of(item) or ""
        return Timing(backend, variant, device, op, case.size, part_of=op)


def op_of(item: pytest.Item) -> str | None:
    """None unless it is one of the suite's timing tests."""
    if not isinstance(item, pytest.Function) or _FIXTURE not in item.fixturenames:
        return None
    return str(item.callspec.params["op"])


KEY = pytest.StashKey[Timer]()
