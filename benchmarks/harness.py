"""One 2-rank all_reduce test under our harness, under both of PyTorch's, and under none.

Each subject is a process of its own. The subjects take turns in every round, and each figure is
the median over the rounds, so that a busy moment does not fall on one of them alone.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SUBJECTS = Path(__file__).parent / "subjects"
PYTEST = ["-m", "pytest", "-q", "-c", os.devnull, f"--rootdir={SUBJECTS}", "-p", "no:cacheprovider"]
OURS = [*PYTEST, "-p", "c10d_cts.hooks"]

# The command, how many tests it runs, and on how many ranks.
RUNS = {
    "ours, warm": ([*OURS, "ours.py::test_warm"], 1000, 2),
    "MultiProcContinuousTest": ([*PYTEST, "pytorch.py::TestContinuous"], 1000, 2),
    "bare, warm": (["bare.py", "warm"], 1000, 2),
    "pytest alone": ([*PYTEST, "nothing.py"], 1000, 2),
    "ours, fresh": ([*OURS, "ours.py::test_fresh"], 40, 2),
    "MultiProcessTestCase": ([*PYTEST, "pytorch.py::TestSpawning"], 2, 2),
    "bare, fresh": (["bare.py", "fresh"], 40, 2),
    "ours, 32 ranks": ([*OURS, "ours.py::test_fresh"], 6, 32),
    "bare, 32 ranks": (["bare.py", "fresh"], 6, 32),
}


def run(command: list[str], count: int, world_size: int, sample_at: str = "") -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as results:
        env = {
            **os.environ,
            "BENCH_COUNT": str(count),
            "BENCH_WORLD_SIZE": str(world_size),
            "BENCH_SAMPLE_AT": sample_at,
            "BENCH_RESULTS": results.name,
            # The same for every subject: no third-party plugins, one thread, loopback.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, *command], cwd=SUBJECTS, env=env, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        found: dict[str, Any] = json.load(results)
    ends = found["ends"]
    each = (ends[-1] - ends[0]) / (len(ends) - 1)
    if world_size > 2:  # Some bare starts stall for seconds, and a mean would flatter us.
        each = min(later - earlier for earlier, later in itertools.pairwise(ends))
    return {**found, "first": ends[0] - began, "each": each}


def report_speed(rounds: int) -> None:
    runs = [{name: run(*spec) for name, spec in RUNS.items()} for _ in range(rounds)]
    each, first = (
        {name: statistics.median(one[name][figure] for one in runs) for name in RUNS}
        for figure in ("each", "first")
    )
    print(f"{'':26}{'one more test':>16}{'first result':>15}")
    for name in RUNS:
        print(f"{name:26}{1000 * each[name]:>13.2f} ms{first[name]:>13.2f} s")
    warm, continuous = "ours, warm", "MultiProcContinuousTest"
    ratios = {
        f"warm: times faster than {continuous} (target 1.5)": each[continuous] / each[warm],
        "warm: times bare plus pytest alone (aim 2 at most)": each[warm]
        / (each["bare, warm"] + each["pytest alone"]),
        "fresh: times faster than MultiProcessTestCase (target 50)": each["MultiProcessTestCase"]
        / each["ours, fresh"],
        f"first result: times sooner than {continuous} (target 2)": first[continuous] / first[warm],
        "32 ranks: times bare forks (target 2 at most)": each["ours, 32 ranks"]
        / each["bare, 32 ranks"],
    }
    print(*(f"{ratio:7.2f}  {what}" for what, ratio in ratios.items()), sep="\n")


def report_resources() -> None:
    command = RUNS["ours, warm"][0]
    (wide,) = run(command, 2, 32, sample_at="2")["samples"]
    # torch's flight recorder grows until it holds 2,000 collectives.
    early, late = run(command, 10_000, 2, sample_at="2500 10000")["samples"]
    print(f"{'':32}{'32 ranks':>10}{'test 2500':>10}{'test 10000':>12}")
    for name in wide:
        print(f"{name:32}{wide[name]:>10.1f}{early[name]:>10.1f}{late[name]:>12.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    report_speed(parser.parse_args().rounds)
    report_resources()
