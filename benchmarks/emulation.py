"""What emulated GPUs cost, beside gloo on CPU tensors. Needs a CUDA wheel of torch."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from c10d_cts.backends.emulation import build

CLI = [sys.executable, "-m", "c10d_cts"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
STEP = Path(__file__).parent / "subjects" / "ddp_step.py"


def step_seconds(emulated: bool) -> float:
    prefix, backend = ([*CLI, "emulate", "--"], "nccl") if emulated else ([], "gloo")
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return float(subprocess.check_output([*prefix, *TORCHRUN, STEP, backend], env=env))


def spec_seconds(emulated: bool) -> float:
    chosen = (
        ["--backend=nccl", "--variant=eager", "--emulate=cuda"] if emulated else ["--backend=gloo"]
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([*CLI, "run", *chosen], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spec", action="store_true", help="time the spec, and not a DDP step")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    build.built()
    measure = spec_seconds if arguments.spec else step_seconds
    rounds = [(measure(False), measure(True)) for _ in range(arguments.rounds)]
    gloo, emulated = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    print(f"gloo {gloo:.4g} s, emulated nccl {emulated:.4g} s, ratio {ratio:.2f}")
