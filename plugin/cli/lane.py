"""`c10d-cts lane`: one hardware lane, which fails unless its hardware really ran it."""

from __future__ import annotations

import argparse
import math
import os
import signal
from typing import NamedTuple

from c10d_cts.backends.did_you_mean import unknown
from c10d_cts.cli import bench, run
from c10d_cts.conformance.catalogue import FOLDER
from c10d_cts.reports.analysis.baseline import LEAST_ROUNDS

_CORES_PER_WORKER = 3
_MOST_WORKERS = 6


class Lane(NamedTuple):
    backends: tuple[str, ...]
    """The first must really run."""
    marker: str
    needs: tuple[str, ...]
    whole_sweep: bool = False


# gloo's P2P takes no CUDA tensors, so its spec runs there but its timings do not.
_LANES = {
    "gpu": Lane(("nccl", "gloo"), "gpu and not (perf and gloo)", ("gpu",)),
    "multi-gpu": Lane(("nccl", "gloo"), "multi_gpu and not (perf and gloo)", ("multi_gpu",)),
    "xpu": Lane(("xccl",), "gpu", ("gpu",)),
    "perf": Lane(("nccl",), "perf", (), whole_sweep=True),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lane", metavar="LANE", help=", ".join(_LANES))
    parser.add_argument("--minutes", metavar="N", help="after so long, stop, report and fail")
    run.add_arguments(parser)
    bench.add_timing_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.lane not in _LANES:
        arguments.fail(unknown("lane", arguments.lane, _LANES))
    lane = _LANES[arguments.lane]
    required = arguments.backend or lane.backends[:1]
    arguments.backend = arguments.backend or list(lane.backends)
    if arguments.emulate and (lane.backends[0] != "nccl" or lane.whole_sweep):
        arguments.fail(f"the {arguments.lane} lane cannot be emulated")
    needs = ["emulated"] if arguments.emulate else ["perf", *lane.needs]
    arguments.require = [*(arguments.require or ()), *required, *needs]
    # A backend that -m names is selected, so the marker may name only those that were chosen.
    marker = lane.marker if "gloo" in arguments.backend else lane.marker.split()[0]
    own = ["-m", marker]
    if not lane.whole_sweep:
        if not arguments.stepbytes:
            arguments.stepfactor = arguments.stepfactor or "8"
        arguments.run_cycles = arguments.run_cycles or str(LEAST_ROUNDS)
        own += _workers()
    arguments.passed_on = [*own, *arguments.passed_on]
    if arguments.minutes is not None:
        _stop_after(arguments)
    return run.start_pytest(arguments, FOLDER / "timing" if lane.whole_sweep else FOLDER)


def _workers() -> list[str]:
    """Most of a lane's time goes on starting ranks, which several workers can do at once."""
    count = min(_MOST_WORKERS, len(os.sched_getaffinity(0)) // _CORES_PER_WORKER)
    xdist_loads = "PYTEST_DISABLE_PLUGIN_AUTOLOAD" not in os.environ
    return ["-n", str(count), "--dist", "worksteal"] if xdist_loads and count > 1 else []


def _stop_after(arguments: argparse.Namespace) -> None:
    try:
        minutes = float(arguments.minutes)
    except ValueError:
        minutes = math.nan
    if not 0 < minutes < 1e6:
        arguments.fail(f"minutes must be a positive number, not {arguments.minutes!r}")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 60 * minutes)
