import pytest

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.fresh_runs import FreshRunner
from c10d_cts.conformance.programs.model import Op, Program
from c10d_cts.conformance.programs.search import Search


def refuse_all_gather(rank, on):
    import torch.distributed as dist

    def refuse(*args, **kwargs):
        raise RuntimeError("all_gather is not supported")

    if rank.index in on:
        dist.all_gather = refuse


@pytest.fixture
def search(world):
    return Search(world, FreshRunner(None, 30, 1), Steering(), "0", time_to_shrink=None)


@pytest.mark.reference
@pytest.mark.world(fresh=True)
@pytest.mark.parametrize("on", [(0, 1), (1,)], ids=["in-step", "out-of-step"])
def test_what_follows_a_refusal_is_no_find_and_is_run_again_without_it(world, search, on):
    world.run(refuse_all_gather, on)
    assert search.run(Program(2, (Op("all_gather"), Op("all_to_all", feed=1)))) is None
    assert search.coverage.refused == ["all_gather"]
    assert +search.coverage.kinds == {"all_to_all": 1}


@pytest.mark.reference
@pytest.mark.world(fresh=True)
def test_a_search_in_which_all_is_refused_is_no_pass(world, search):
    world.run(refuse_all_gather, (0, 1))
    with pytest.raises(NotImplementedError, match="all_gather"):
        search.check([Program(2, (Op("all_gather"),))])


def spoil_all_reduce_by_refusing(rank):
    import torch.distributed as dist

    def refuse(*args, **kwargs):
        dist.all_reduce = lambda *args, **kwargs: None
        raise RuntimeError("Unconvertible NCCL type Short")

    dist.all_gather = refuse


@pytest.mark.reference
@pytest.mark.world(fresh=True)
def test_next_program_is_not_blamed_for_what_a_refusal_left_behind(world, search):
    world.run(spoil_all_reduce_by_refusing)
    search.check([Program(2, (Op("all_gather"),)), Program(2, (Op("all_reduce"),))])
    assert +search.coverage.kinds == {"all_reduce": 1}
