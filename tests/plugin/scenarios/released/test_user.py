"""A user's own tests."""

import os

import pytest
import torch
import torch.distributed as dist

import c10d_cts

pytestmark = pytest.mark.vendor


@pytest.mark.world(size=[2, 3], timeout=60, env={"USER_SETTING": "on"})
def test_sum(rank: c10d_cts.Rank):
    x = torch.tensor([rank.index], device=rank.device)
    dist.all_reduce(x)
    assert x.item() == sum(range(rank.world_size))
    assert (rank.backend, os.environ["USER_SETTING"]) == ("vendor", "on")


def test_descriptor_reaches_the_ranks(rank):
    assert os.environ["VENDOR_CHUNK"] == "64"
    assert os.environ["VENDOR_SEAT"] == f"{rank.index} {rank.seat.local_rank} 2 False"


def test_ranks_talk_through_pytest(rank):
    assert rank.peek("never", default=7) == 7
    rank.post(f"seed of {rank.index}", rank.seed)
    assert rank.wait_for(f"seed of {1 - rank.index}") != rank.seed
    assert rank.sync(rank.shared_seed) == [rank.shared_seed] * 2


@pytest.mark.world(init=False, fresh=True, alone=True, one_host=True)
def test_own_init(rank):
    rank.init_process_group(store=rank.new_store())
    assert dist.get_rank() == rank.index


@pytest.mark.world(dies=[1])
def test_planned_death(rank):
    rank.sync()
    if rank.index == 1:
        os._exit(3)
    assert rank.wait_for_exit(1) == 3


def test_world(world: c10d_cts.World):
    assert (world.size, world.backend) == (2, "vendor")
    assert world.run(lambda rank, k: rank.index * k, k=5) == [0, 5]
    with pytest.raises(ZeroDivisionError) as caught:
        world.run(lambda rank: 1 / rank.index)
    assert isinstance(caught.value.__cause__, c10d_cts.RankFailure)
    with pytest.raises(c10d_cts.RankCrash):
        world.run(lambda rank: os._exit(1))


def test_complaints(world):
    def never_wait(rank):
        dist.all_reduce(torch.ones(1), async_op=True)
        dist.barrier()

    with pytest.raises(pytest.fail.Exception, match="never waited for"):
        world.run(never_wait)
    world.heed_complaints = False
    assert world.run(never_wait) == [None, None]


@pytest.mark.world(timeout=0.5)
def test_hang(world):
    with pytest.raises(c10d_cts.RankHang):
        world.run(lambda rank: rank.wait_for("never"))
