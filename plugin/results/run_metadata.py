"""Where tests run: the whole spec, and each column's setup, on their way to the recorder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from c10d_cts.backends import builtin
from c10d_cts.backends.descriptor import Target
from c10d_cts.backends.detection import identity
from c10d_cts.conformance import catalogue
from c10d_cts.conformance.requirement import TRAIT, Requirement
from c10d_cts.fixtures.case import DEFAULT_SIZE, Case, WorldSettings
from c10d_cts.reports.model import Clause, Setup
from c10d_cts.reports.redaction import is_secret_name, scrub
from c10d_cts.results import status, timing
from c10d_cts.session import selection
from c10d_cts.session.state import Run

_BEARS_ON_BACKENDS = re.compile(
    r"(TORCH_)?(NCCL|RCCL|GLOO|UCC|XCCL)_|TORCH_(DIST_|DISTRIBUTED_|FR_)"
    r"|(UCX|CCL|FI|HSA|I_MPI|MPICH|OMPI_MCA|CUDA_DEVICE)_|(CUDA|HIP|ROCR)_VISIBLE_DEVICES$"
    r"|(CUDA_LAUNCH_BLOCKING|ZE_AFFINITY_MASK|OMP_NUM_THREADS|USE_LIBUV|LD_PRELOAD)$"
)
_ANSWERED = pytest.StashKey[bool]()


class MetadataCollector:
    """A pytest plugin. It does nothing for tests that are neither requirements nor timings."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._declared: dict[str, Requirement] = {}
        self._cases: dict[Target, dict[str, dict[str, None]]] = {}
        self._outline: dict[str, Any] = {}
        self._described: set[Target] = set()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Here a module still has all its cases: node ids, --lf and -k take theirs out later."""
        report = yield
        for item in report.result:
            if not isinstance(item, pytest.Item) or not (case := selection.case_of(item)):
                continue
            if requirement := selection.requirement_of(item):
                self._declared[requirement.id] = requirement
                by_requirement = self._cases.setdefault(case.target, {})
                # The sizes that --world-size adds are welcome, but not owed.
                owed = case.size in (case.settings.sizes or [DEFAULT_SIZE])
                if owed and requirement.level != TRAIT:
                    name = selection.case_name(item, case)
                    by_requirement.setdefault(requirement.id, {})[name] = None
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        chosen = {
            case.target: None
            for item in session.items
            if (case := selection.case_of(item))
            and (selection.requirement_of(item) or timing.op_of(item))
        }
        if chosen:
            backends = {target.backend for target in chosen}
            targets = [each for each in {**self._cases, **chosen} if each.backend in backends]
            spec = {**catalogue.requirements(), **self._declared} if self._declared else {}
            self._outline = {
                "spec": [vars(_clause(each)) for each in spec.values()],
                "setups": [vars(self._setup(target)) for target in targets],
                "virtual": sorted(backend.name for backend in backends if backend.virtual),
            }

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._outline:
            report.c10d_outline, self._outline = self._outline, {}  # type: ignore[attr-defined]
        case = selection.case_of(item)
        if case is None or case.target in self._described or not self._run.options.report_dir:
            return report
        if call.when == "call" and selection.requirement_of(item):
            item.stash[_ANSWERED] = call.excinfo is None or _ranks_raised(call.excinfo.value)
        elif call.when == "teardown" and item.stash.get(_ANSWERED, False):
            self._described.add(case.target)
            column, found = selection.column_of(case.target), self._ask_ranks(item, case)
            report.c10d_identity = {**column._asdict(), **found}  # type: ignore[attr-defined]
        return report

    def _ask_ranks(self, item: pytest.Item, case: Case) -> dict[str, str]:
        """As a rule these are the warm ranks that the test has just given back."""
        plain = dataclasses.replace(case, settings=WorldSettings())
        try:
            with (
                self._run.placement.leased(plain, 1, alone=False) as placed,
                contextlib.closing(self._run.world(placed, item)) as ranks,
            ):
                ranks.fail_on_usage_errors = False
                return identity.of_world(ranks.run(identity.describe))
        except (Exception, pytest.fail.Exception, pytest.skip.Exception):
            return {}  # The backend's results will show what is wrong.

    def _setup(self, target: Target) -> Setup:
        backend = target.backend
        inherited = {
            name: value
            for name, value in sorted(os.environ.items())
            if _BEARS_ON_BACKENDS.match(name) or name.startswith(f"{backend.name.upper()}_")
        }
        settings = {**inherited, **target.variant.env}
        shipped = backend.expectations
        foreign = shipped and shipped.parent != Path(builtin.__file__).parent
        return Setup(
            *selection.column_of(target),
            launcher=self._run.options.launcher or backend.launcher,
            settings={k: scrub(v) for k, v in settings.items() if not is_secret_name(k)},
            expectations=os.path.relpath(shipped) if shipped and foreign else "",
            cases={name: list(cases) for name, cases in self._cases.get(target, {}).items()},
        )


def _ranks_raised(error: BaseException) -> bool:
    """After a hang or a crash, asking might cost another deadline."""
    return status.classify(error)[0] == "fail"


def _clause(declared: Requirement) -> Clause:
    return Clause(
        declared.id,
        declared.area,
        declared.level,
        declared.sentence,
        declared.basis,
        list(declared.needs),
    )
