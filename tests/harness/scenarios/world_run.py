import os
import threading
import warnings

import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from c10d_cts import HarnessError, RankCrash, RankFailure


def pid(rank):
    return os.getpid()


def test_results_come_in_rank_order(world):
    assert world.run(lambda rank, k, *, plus: rank.index * k + plus, 10, plus=1) == [1, 11]
    assert (world.size, world.backend) == (2, "gloo")


def test_large_values_travel_both_ways(world):
    sent = torch.arange(2_000_000)
    first, second = world.run(lambda rank, x: x + rank.index, sent)
    assert torch.equal(first, sent)
    assert torch.equal(second, sent + 1)


def test_tensor_with_a_graph_comes_back(world):
    assert world.run(lambda rank: torch.ones(1, requires_grad=True) * 2) == [2, 2]


def test_ranks_keep_their_state_between_runs(world):
    world.run(lambda rank: os.environ.update(KEPT=str(rank.index)))
    assert world.run(lambda rank: os.environ["KEPT"]) == ["0", "1"]


def test_exception_keeps_its_type_and_the_next_run_gets_new_ranks(world):
    before = world.run(pid)
    with pytest.raises(ZeroDivisionError) as caught:
        world.run(lambda rank: 1 / rank.index)
    assert isinstance(caught.value.__cause__, RankFailure)
    assert not set(before) & set(world.run(pid))


def test_crash_can_be_caught(world):
    with pytest.raises(RankCrash, match="exited with code 4"):
        world.run(lambda rank: os._exit(4))


def test_rank_that_was_meant_to_die_returns_none(world):
    def die_on_one(rank):
        if rank.index == 1:
            rank.expect_death()
            os._exit(0)
        return "alive"

    assert world.run(die_on_one) == ["alive", None]


def test_warnings_can_be_caught(world):
    with pytest.warns(FutureWarning, match="from a rank") as caught:
        world.run(lambda rank: warnings.warn("from a rank", FutureWarning, stacklevel=1))
    assert isinstance(caught[0].message, FutureWarning)


def test_what_cannot_travel_is_named(world):
    with pytest.raises(HarnessError, match="argument 1 cannot be copied"):
        world.run(lambda rank, lock: None, threading.Lock())
    with pytest.raises(HarnessError, match="argument 'lock' cannot be copied"):
        world.run(lambda rank, lock: None, lock=threading.Lock())
    with pytest.raises(HarnessError, match="`world` stays in the pytest process"):
        world.run(lambda rank: world.size)
    with pytest.raises(HarnessError, match="returned value cannot be copied"):
        world.run(lambda rank: threading.Lock())
    with pytest.raises(TypeError, match="needs a function"):
        world.run(3)


def test_board_orders_ranks_and_is_wiped_between_runs(world):
    def exchange(rank):
        early = rank.peek("key", "absent")
        assert rank.sync(rank.index) == [0, 1]
        if rank.index == 0:
            rank.post("key", {"a": 1})
        return early, rank.wait_for("key"), rank.peek("key")

    for _ in range(2):
        assert world.run(exchange) == [("absent", {"a": 1}, {"a": 1})] * 2


SEEN_PIDS = []


@pytest.mark.world(fresh=True)
@pytest.mark.parametrize("turn", [1, 2])
def test_fresh_ranks_are_new_and_never_reused(world, turn):
    pids = world.run(pid)
    assert not set(pids) & set(SEEN_PIDS)
    assert world.run(pid) == pids
    SEEN_PIDS.extend(pids)


def test_warm_ranks_were_not_fresh_ones(world):
    assert not set(world.run(pid)) & set(SEEN_PIDS)


@pytest.mark.world(size=3, init=False)
def test_own_init_through_the_environment(rank):
    assert not dist.is_initialized()
    dist.init_process_group(rank.backend)
    assert (dist.get_rank(), dist.get_world_size()) == (rank.index, 3)
    assert os.environ["LOCAL_RANK"] == str(rank.index)
    dist.barrier()


@pytest.mark.world(init=False)
def test_own_init_twice_through_the_harness(rank):
    for _ in range(2):
        rank.init_process_group()
        dist.barrier()
        rank.sync()
        dist.destroy_process_group()


@pytest.mark.world(env={"SETTING": "on"})
def test_env_reaches_only_the_ranks(world):
    assert world.run(lambda rank: os.environ["SETTING"]) == ["on", "on"]
    assert "SETTING" not in os.environ


def test_env_does_not_outlast_its_test(rank):
    assert "SETTING" not in os.environ


@pytest.mark.world(env={"TORCH_DISTRIBUTED_DEBUG": "DETAIL"})
def test_env_that_torch_reads_at_import(rank):
    assert dist.get_debug_level() == dist.DebugLevel.DETAIL


def test_ranks_fork_from_a_template_that_has_done_the_imports(rank):
    import preloaded

    assert os.getppid() == preloaded.IMPORTED_IN


def total(rank, numbers):
    x = torch.tensor([sum(numbers)])
    dist.all_reduce(x)
    return x.item()


@settings(max_examples=20, database=None, derandomize=True)
@given(st.lists(st.integers(0, 1000)))
def test_property(world, numbers):
    assert world.run(total, numbers) == [2 * sum(numbers)] * 2


@settings(database=None, derandomize=True)
@given(st.integers(0, 100))
def test_false_property(world, number):
    def check(rank, number):
        assert number * rank.index < 17

    world.run(check, number)


def test_failure_through_a_helper(world):
    def divide(rank):
        return 1 / rank.index

    world.run(divide)
