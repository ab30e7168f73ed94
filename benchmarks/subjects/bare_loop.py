"""A pytest plugin: beside each round of `c10d-cts bench`, the same ranks run a bare loop."""

import itertools
import json
import os
import statistics
import time

from c10d_cts.fixtures.world import World

_run = World.run
_turns = itertools.count()


def bare_loop(rank, count, iterations):
    import torch
    import torch.distributed as dist

    tensor = torch.zeros(count)
    for _ in range(2):
        dist.all_reduce(tensor)
    dist.barrier()
    began = time.perf_counter()
    for _ in range(iterations):
        dist.all_reduce(tensor)
    return (time.perf_counter() - began) / iterations


def log_bare_loop(world, point):
    seconds = statistics.fmean(_run(world, bare_loop, point.count, point.iters))
    with open(os.environ["BENCH_RESULTS"], "a") as log:
        print(json.dumps([4 * point.count, seconds]), file=log)


def run_beside_bare_loop(world, function, *arguments):
    if function.__name__ != "time_point":
        return _run(world, function, *arguments)
    goes_first = next(_turns) % 2
    if goes_first:
        log_bare_loop(world, *arguments)
    results = _run(world, function, *arguments)
    if not goes_first:
        log_bare_loop(world, *arguments)
    return results


World.run = run_beside_bare_loop
