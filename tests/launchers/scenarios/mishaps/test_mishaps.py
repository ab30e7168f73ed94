"""What every launcher must report alike. Each mishap costs new ranks, so there are few."""

import os
import signal
import subprocess

import pytest
import torch
import torch.distributed as dist


def reduce_and_tell(rank):
    ones = torch.ones(1)
    dist.all_reduce(ones)
    assert ones.item() == rank.world_size
    print("reduced")
    return os.getpid()


@pytest.mark.parametrize("turn", [1, 2])
def test_warm(world, record_property, turn):
    record_property("pids", world.run(reduce_and_tell))


@pytest.mark.world(timeout=1)
def test_hang(world):
    def stall(rank):
        rank.sync()
        if rank.index == 0:
            dist.recv(torch.ones(1), 1)
        os.kill(os.getpid(), signal.SIGSTOP)

    world.run(stall)


def test_crash(world, record_property, monkeypatch):
    def start_daemon(rank):
        assert os.environ["SET_BY_THE_TEST"] == "yes"
        assert "C10D_CTS_SECRET" not in os.environ
        return subprocess.Popen(["sleep", "100000"], start_new_session=True).pid

    def crash(rank):
        if rank.index == 1:
            print("last words")
            os.abort()
        dist.barrier()

    monkeypatch.setenv("SET_BY_THE_TEST", "yes")
    record_property("daemons", world.run(start_daemon))
    world.run(crash)
