"""Under pytest-xdist, each worker has its own ranks."""

import os

from support.project import once

TESTS = """
import os, pytest

def meet_the_other_worker(rank, worker):
    import torch.distributed as dist
    dist.init_process_group(rank.backend)
    if rank.index == 0:  # Opening a pipe waits for its other end, so both worlds are up at once.
        open("meeting", "w" if worker == "gw0" else "r").close()
    found = [None, None]
    dist.all_gather_object(found, worker)
    assert found == [worker, worker]
    return f"pid-{os.getpid()}", os.environ["MASTER_PORT"]

@pytest.mark.world(init=False)
def test_side_by_side(world, worker_id):
    first, second = world.run(meet_the_other_worker, worker_id)
    with open(worker_id, "w") as file:
        print(*first, *second, file=file)

def test_failure(rank):
    print("said")
    assert rank.index == 0

def test_breakpoint(rank):
    breakpoint()
"""


@once
def run(project):
    os.mkfifo(project.path / "meeting")
    project.write("test_it.py", TESTS)
    return project.pytest("--dist=each", "--tx=2*popen")


def test_workers_share_neither_ranks_nor_ports(run):
    run.assert_passed("test_side_by_side")
    first, second = (set((run.folder / name).read_text().split()) for name in ("gw0", "gw1"))
    assert first
    assert first.isdisjoint(second)


def test_verdict_and_output_reach_the_controller(run):
    failure = run.failure("test_failure")
    assert "rank 1 failed: assert 1 == 0" in failure.text
    assert "[rank 1] said" in failure.stdout


def test_breakpoint_is_refused_with_the_way_out(run):
    assert "run with -n 0" in run.failure("test_breakpoint").text
