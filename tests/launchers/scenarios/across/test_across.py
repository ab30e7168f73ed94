import importlib.util
import os
import socket

import pytest
import torch
import torch.distributed as dist
from beside_the_tests import whereabouts


@pytest.mark.multi_node
@pytest.mark.world(size=4)
def test_places(world, record_property):
    def look(rank):
        total = torch.tensor([rank.index])
        dist.all_reduce(total)
        assert total.item() == 6
        assert "C10D_CTS_SECRET" not in os.environ
        if not (child := os.fork()):  # As a data loader's worker might. pytest cannot answer it.
            os._exit(importlib.util.find_spec("an_optional_library") is not None)
        assert os.waitpid(child, 0)[1] == 0
        return whereabouts(rank)

    record_property("places", world.run(look))


@pytest.mark.world(size=4)
def test_failure_elsewhere(rank):
    assert rank.index != 3


@pytest.mark.world(one_host=True)
def test_one_host(rank):
    assert len(set(rank.sync(socket.gethostname()))) == 1


@pytest.mark.reference_device
def test_devices(rank):
    ones = torch.ones(1, device=rank.device)
    dist.all_reduce(ones)
    assert (ones.item(), rank.device.index) == (2, 0)


@pytest.mark.world(size=4, timeout=100_000)
def test_cut(world):
    world.run(lambda rank: dist.barrier())

    def ring_and_wait(rank):
        if rank.index == 0:
            with open("doorbell", "w") as doorbell:
                print("cut now", file=doorbell)
            dist.recv(torch.ones(1), 3)
        rank.wait_for("never")

    world.run(ring_and_wait)


def test_afterwards(rank):
    dist.barrier()
