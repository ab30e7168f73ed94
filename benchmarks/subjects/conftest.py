"""Notes when each test ends. It imports no torch, so that pytest alone can be timed too."""

import json
import os
import time

import psutil
import pytest

ends: list[float] = []
samples: list[dict[str, float]] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call":
        ends.append(time.monotonic())
        if str(len(ends)) in os.environ.get("BENCH_SAMPLE_AT", "").split():
            samples.append(sample())


def pytest_sessionfinish() -> None:
    with open(os.environ["BENCH_RESULTS"], "w") as file:
        json.dump({"ends": ends, "samples": samples}, file)


def sample() -> dict[str, float]:
    own = psutil.Process()
    servers = own.children()
    ranks = [rank for server in servers for rank in server.children()]
    everyone = [own, *servers, *ranks]
    pss = sum(process.memory_full_info().pss for process in (*servers, *ranks))
    return {
        "File descriptors, all processes": sum(process.num_fds() for process in everyone),
        "Threads, all processes": sum(process.num_threads() for process in everyone),
        "RSS of the ranks, MiB": sum(rank.memory_info().rss for rank in ranks) / 2**20,
        "PSS of the ranks and the fork server, MiB": pss / 2**20,
    }
