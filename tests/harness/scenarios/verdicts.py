import ctypes
import dataclasses
import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist


def act(rank, action):
    if action == "crash":
        os._exit(3)
    elif action == "fail":
        raise KeyError(rank.index)
    elif action != "pass":
        getattr(pytest, action)("asked for")


@pytest.mark.parametrize(
    "actions",
    [
        "skip+fail",
        "fail+skip",
        "pass+fail",
        "xfail+fail",
        "skip+crash",
        "fail+crash",
        "pass+skip",
        "skip+xfail",
    ],
)
def test_mixed(rank, actions):
    act(rank, actions.split("+")[rank.index])


@pytest.mark.world(size=5)
def test_alike(rank):
    assert rank.index == 3


@pytest.mark.world(size=3)
def test_unlike(rank):
    if rank.index == 0:
        raise KeyError("one way")
    raise OSError("another way")


def test_unlike_calls_of_fail(rank):
    if rank.index == 0:
        pytest.fail("one way")
    pytest.fail("another way")


@pytest.mark.world(size=3)
def test_peers_blocked_in_a_collective(rank):
    assert rank.index != 1
    dist.all_reduce(torch.ones(1))


def test_peer_blocked_on_the_board(rank):
    assert rank.index != 1
    rank.wait_for("never")


@pytest.mark.world(size=3)
def test_peers_lose_a_crashed_rank(rank):
    dist.barrier()
    rank.sync()
    if rank.index == 2:
        os._exit(7)
    rank.wait_for_exit(2)
    dist.recv(torch.ones(1), src=2)


def test_lost_connection_is_heard_of_first(rank):
    if rank.index == 0:
        rank.post("lost")
        raise RuntimeError("Connection closed by peer")
    rank.wait_for("lost")
    raise KeyError("the cause")


def test_only_lost_connections(rank):
    raise RuntimeError("Connection reset by peer")


DEATHS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": lambda: os.abort(),
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "sigterm": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "sigint": lambda: signal.raise_signal(signal.SIGINT),
    "os_exit": lambda: os._exit(0),
    "sys_exit": lambda: sys.exit(0),
    "sys_exit_text": lambda: sys.exit("last words"),
    "c_exit": lambda: ctypes.CDLL(None)._exit(0),
}


@pytest.mark.parametrize("how", DEATHS)
def test_crash(rank, how):
    if rank.index == 1:
        print("about to die")
        DEATHS[how]()


@pytest.mark.world(dies=[1])
def test_declared_death(rank):
    if rank.index == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    assert rank.wait_for_exit(1) == -signal.SIGKILL


def test_expected_death(rank):
    if rank.index == 1:
        rank.expect_death()
        sys.exit(5)
    assert rank.wait_for_exit(1) == 5


@pytest.mark.world(dies=1)
def test_death_that_does_not_come(rank):
    pass


@pytest.mark.world(dies=1)
def test_death_of_another_rank(rank):
    os._exit(0)


@pytest.mark.world(dies=1)
def test_failure_after_a_declared_death(rank):
    if rank.index == 1:
        os._exit(0)
    assert rank.wait_for_exit(1) == 1


def test_forked_child_that_returns(rank):
    if child := os.fork():
        os.waitpid(child, 0)
        raise KeyError("the parent's outcome")


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


AWKWARD = {
    "NeedsTwoArguments": lambda: NeedsTwoArguments(1, 2),
    "Frozen": lambda: Frozen(3),
    "Unprintable": Unprintable,
    "ValueError": lambda: ValueError(dist.group.WORLD, "\ud800\0"),
    "UnicodeError": lambda: UnicodeError("\ud800\0"),
    "KeyboardInterrupt": KeyboardInterrupt,
    "StopIteration": StopIteration,
    "SyntaxError": lambda: SyntaxError("bad", ("nowhere", 1, 1, "x")),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_exception(rank, name):
    raise AWKWARD[name]()


def test_endless_recursion(rank):
    test_endless_recursion(rank)


def test_chained_exception(rank):
    try:
        {}["root"]
    except KeyError as error:
        raise OSError("wrapper") from error


def test_afterwards(rank):
    dist.barrier()
