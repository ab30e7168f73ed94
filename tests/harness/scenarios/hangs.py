import ctypes
import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist

from c10d_cts import RankHang

# The outer test scales deadlines by 2.
pytestmark = pytest.mark.world(timeout=1)


def stand_in_c10d(rank):
    x = torch.ones(1)
    if rank.index == 1:
        dist.recv(x, src=0)
    elif rank.index == 2:
        dist.isend(x, dst=0).wait()
    elif rank.index in (3, 4):
        dist.all_reduce(x)
    elif rank.index == 5:
        dist.barrier(rank.subgroup)
    elif rank.index == 6:
        dist.recv(x, tag=9)
    elif rank.index == 7:
        pytest.skip("a skip must not hide the hang")


def make_subgroup(rank):
    rank.subgroup = dist.new_group([0, 5])


@pytest.mark.world(size=8)
def test_in_c10d(world):
    world.run(make_subgroup)
    world.run(stand_in_c10d)


def wait_in_a_thread():
    threading.Event().wait()


@pytest.mark.world(size=5)
def test_unresponsive(rank):
    print(os.getpid())
    if rank.index == 0:
        ctypes.PyDLL(None).sleep(100_000)
    elif rank.index == 1:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pause()
    elif rank.index == 2:
        os.kill(os.getpid(), signal.SIGSTOP)
    elif rank.index == 3:
        thread = threading.Thread(target=wait_in_a_thread)
        thread.start()
        thread.join()
    while True:
        print("flood " * 1000)


@pytest.mark.world(timeout=100_000)
def test_peer_that_never_ends(rank):
    assert rank.index != 1
    signal.pause()


def test_caught(world, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    with pytest.raises(RankHang):
        world.run(lambda rank: rank.wait_for("never"))
    assert world.run(lambda rank: dist.barrier() or rank.index) == [0, 1]


@pytest.mark.world(timeout=30)
def test_afterwards(rank):
    dist.barrier()
