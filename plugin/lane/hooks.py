"""The pytest plugin behind `c10d-cts lane`. xdist's workers load it too."""

from __future__ import annotations

import json
import math
import pickle
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from c10d_cts.backends.emulation.environment import device_count
from c10d_cts.lane import plan, resume
from c10d_cts.options import OVERRIDES, Options, Overrides
from c10d_cts.reports.storage import atomic_write
from c10d_cts.results import controller

_FOR_WORKERS = "c10d_cts_lane"
_BATCHES_FILE = pytest.StashKey[Path]()
"""The xdist controller collects nothing, so its workers tell it their batches through this."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """The command has checked these."""
    parser.addoption("--c10d-lane")
    parser.addoption("--c10d-lane-full", action="store_true")
    parser.addoption("--c10d-lane-resume", action="store_true")
    parser.addoption("--c10d-lane-ends-at", type=float, default=math.inf)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if worker := getattr(config, "workerinput", None):
        config.stash[OVERRIDES], config.stash[_BATCHES_FILE] = pickle.loads(worker[_FOR_WORKERS])
        return
    try:
        config.stash[OVERRIDES] = _overrides(config)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    folder = tempfile.TemporaryDirectory(prefix="c10d-cts-lane-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    config.stash[_BATCHES_FILE] = Path(folder.name, "batches.json")


def _overrides(config: pytest.Config) -> Overrides:
    option, options = config.option, Options.read(config)
    own = {
        "lane": option.c10d_lane,
        "--emulate": options.emulated,
        "--emulate-devices": options.emulated and device_count(None),
        "--full": option.c10d_lane_full,
    }
    selection, earlier = resume.selection_of(config, own), None
    if option.c10d_lane_resume:
        assert options.report_dir is not None
        earlier = resume.earlier_report(options.report_dir, options.seed, selection)
    return Overrides(
        one_worker_group=True,
        ends_at=option.c10d_lane_ends_at,
        selection=selection,
        earlier=earlier,
    )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    stash = node.config.stash
    node.workerinput[_FOR_WORKERS] = pickle.dumps((stash[OVERRIDES], stash[_BATCHES_FILE]))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> object:
    if config.getoption("dist") != "load":  # The user has asked for another.
        return None
    from c10d_cts.lane.scheduler import BatchScheduling

    file = config.stash[_BATCHES_FILE]
    return BatchScheduling(
        config, log, lambda: [plan.Batch(*each) for each in json.loads(file.read_text())]
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    yield  # Every other way of selecting comes first.
    kept = plan.ordered(items, config.option.c10d_lane_full)
    if earlier := config.stash[OVERRIDES].earlier:
        try:
            kept = resume.remaining(kept, earlier)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
    if dropped := set(items) - set(kept):
        config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = kept
    if hasattr(config, "workerinput"):
        atomic_write.replace_all({config.stash[_BATCHES_FILE]: json.dumps(plan.batches(kept))})


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(config: pytest.Config, terminalreporter: Any) -> None:
    report = config.stash[controller.KEY].report if controller.KEY in config.stash else None
    if report is None:
        return
    if not report.complete:
        terminalreporter.line("c10d-cts: the lane is unfinished; add --resume to go on")
    elif not config.option.c10d_lane_full:
        terminalreporter.line("c10d-cts: the lane leaves out some cases; --full runs them all")
