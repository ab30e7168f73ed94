"""Each spoiler runs between two checks of the same warm world, which note their pids."""

import logging
import os
import random
import signal
import subprocess
import sys
import threading
import warnings

import numpy
import psutil
import pytest
import torch
import torch.distributed as dist

KEPT = []


def unmatched_send(rank):
    if rank.index == 0:
        KEPT.append(dist.isend(torch.tensor([-1]), 1))


def unmatched_receive(rank):
    if rank.index == 1:
        KEPT.append(dist.irecv(torch.tensor([-1]), 0))


def crossed_tags(rank):
    start = dist.isend if rank.index == 0 else dist.irecv
    KEPT.append(start(torch.tensor([-1]), 1 - rank.index, tag=rank.index))


def lone_collective(rank):
    if rank.index == 0:
        dist.all_reduce(torch.ones(1), async_op=True)


def lone_functional_collective(rank):
    if rank.index == 0:
        KEPT.append(torch.ops._c10d_functional.all_reduce(torch.ones(1), "sum", "0"))


def lone_store(rank):
    if rank.index == 0:
        rank.new_store().set("key", "stale")


def group_of_one_rank_only(rank):
    if rank.index == 0:
        dist.destroy_process_group(dist.new_group([0]))


def replaced_group(rank):
    dist.destroy_process_group()
    rank.init_process_group(rank=1 - rank.index)


def daemon(rank):
    subprocess.run("sleep 100000 &", shell=True, start_new_session=True)


def binary_output(rank):
    for stream in (sys.stdout, sys.stderr):
        stream.buffer.write(bytes(range(256)) * 20_000)
    print("\nthe end")


def random_numbers(rank):
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)


def skip_after_spoiling(rank):
    torch.set_default_dtype(torch.float64)
    pytest.skip("spoilt")


def collectives(rank):
    dist.all_reduce(torch.ones(1))
    dist.all_reduce(torch.ones(1), async_op=True).wait()
    dist.all_gather_object([None, None], rank.index)
    dist.monitored_barrier()


def messages(rank):
    peer = 1 - rank.index
    batch = [
        dist.P2POp(dist.isend, torch.ones(1), peer),
        dist.P2POp(dist.irecv, torch.ones(1), peer),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    dist.send(torch.ones(1), 1) if rank.index == 0 else dist.recv(torch.ones(1))


def tidy_changes(rank):
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPOILT", "1")
    subprocess.run(["true"])


def late_import(rank):
    import colorsys  # noqa: F401


ACTS = {
    "extra_group": lambda rank: dist.new_group([0, 1]),
    "destroyed_group": lambda rank: dist.destroy_process_group(),
    "environment": lambda rank: os.environ.update(SPOILT="1"),
    "default_dtype": lambda rank: torch.set_default_dtype(torch.float64),
    "default_device": lambda rank: torch.set_default_device("meta"),
    "grad_mode": lambda rank: torch.set_grad_enabled(False),
    "determinism": lambda rank: torch._C._set_deterministic_algorithms(True),
    "directory": lambda rank: os.chdir("/"),
    "import_path": lambda rank: sys.path.append("spoilt"),
    "child": lambda rank: KEPT.append(subprocess.Popen(["sleep", "100000"])),
    "thread": lambda rank: threading.Thread(target=threading.Event().wait).start(),
    "alarm": lambda rank: signal.alarm(100_000),
    "closed_stdout": lambda rank: sys.stdout.close(),
    "warning_filters": lambda rank: warnings.simplefilter("error"),
    "disabled_logging": lambda rank: logging.disable(),
    "nothing": lambda rank: None,
    "skip": lambda rank: pytest.skip("clean"),
    **{
        act.__name__: act
        for act in (
            unmatched_send,
            unmatched_receive,
            crossed_tags,
            lone_collective,
            lone_functional_collective,
            lone_store,
            group_of_one_rank_only,
            replaced_group,
            daemon,
            binary_output,
            random_numbers,
            skip_after_spoiling,
            collectives,
            messages,
            tidy_changes,
            late_import,
        )
    },
}


@pytest.fixture(scope="module", params=ACTS)
def act(request):
    """Its scope makes pytest run both tests for one act before it goes on to the next."""
    return request.param


def test_act(rank, act):
    print("pid", os.getpid())
    ACTS[act](rank)


@pytest.mark.world(timeout=10)
def test_next(rank, act, pytest_directory):
    print("pid", os.getpid())
    assert dist.get_rank() == rank.index
    assert dist.get_pg_count() == 1
    x = torch.tensor([rank.index + 10])
    dist.send(x, 1) if rank.index == 0 else dist.recv(x, 0)
    dist.all_reduce(x)
    assert x.item() == 20
    store = rank.new_store()
    store.add("key", 1)
    rank.sync()
    assert store.get("key") == b"2"
    fresh = torch.ones(1)
    assert (fresh.dtype, fresh.device.type) == (torch.float32, "cpu")
    assert torch.is_grad_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
    assert random.random() == random.Random(rank.seed).random()
    assert numpy.random.rand() == numpy.random.RandomState(rank.seed).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(rank.seed))
    assert "SPOILT" not in os.environ
    assert "spoilt" not in sys.path
    assert os.getcwd() == pytest_directory
    assert psutil.Process().children() == []
    assert [p.name() for p in psutil.Process().parent().children(True)].count("sleep") == 0
    assert threading.active_count() == 2
    assert signal.alarm(0) == 0
    assert logging.getLogger().isEnabledFor(logging.ERROR)
    warnings.warn("only a warning", stacklevel=1)


@pytest.fixture
def pytest_directory():
    return os.getcwd()
