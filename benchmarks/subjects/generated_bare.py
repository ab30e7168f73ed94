"""The programs that `generated.py` ran, as their scripts' statements, with nothing compared."""

import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER = Path(os.environ["BENCH_FOLDER"])


def main(rank, store):
    warnings.simplefilter("ignore")
    bodies = [
        compile(each, "", "exec") for each in json.loads((FOLDER / "bodies.json").read_text())
    ]
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    names = {"torch": torch, "dist": dist, "time": time, "rank": rank, "check": lambda *_: None}
    for body in bodies[:60]:
        exec(body, dict(names))
    start, cpu = time.perf_counter(), time.process_time()
    for body in bodies:
        exec(body, dict(names))
    used = torch.tensor(time.process_time() - cpu)
    dist.all_reduce(used)
    if rank == 0:
        (FOLDER / "seconds").write_text(json.dumps([time.perf_counter() - start, used.item()]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (f"{folder}/store",), 2, start_method="fork")
