"""A hang costs one deadline, and shows where each rank stood."""

import re

import psutil
import pytest
from support.project import once


@once
def run(project):
    return project.add("hangs").pytest("--c10d-time-scale=2")


def table(test):
    """By the ranks of each row: their state, their file and line, and that line's text."""
    heading, *rows = test.text.split("\n\n")[1].splitlines()
    assert heading.split() == ["rank", "state", "line"]
    return {ranks: rest for ranks, *rest in (re.split("  +", row) for row in rows)}


def test_headline_names_the_ranks_and_the_scaled_deadline(run):
    headline = run.failure("test_in_c10d[gloo-w8]").headline
    assert headline == "hang: ranks 1-6 had not finished after 2 s"


@pytest.mark.parametrize(
    ("ranks", "state", "source"),
    [
        ("1", "in recv from rank 0", "dist.recv(x, src=0)"),
        ("2", "in wait() on send to rank 0", "dist.isend(x, dst=0).wait()"),
        ("3, 4", "in all_reduce on the default group", "dist.all_reduce(x)"),
        ("5", "in barrier on group [0, 5]", "dist.barrier(rank.subgroup)"),
        ("6", "in recv from any rank on the default group", "dist.recv(x, tag=9)"),
        ("7", "skipped", 'pytest.skip("a skip must not hide the hang")'),
    ],
)
def test_table_gives_the_call_its_parties_and_the_line(run, ranks, state, source):
    lines = [line.strip() for line in (run.folder / "test_hangs.py").read_text().splitlines()]
    place = f"test_hangs.py:{lines.index(source) + 1}"
    assert table(run["test_in_c10d[gloo-w8]"])[ranks] == [state, place, source]


def test_table_shows_who_finished(run):
    assert table(run["test_in_c10d[gloo-w8]"])["0"] == ["finished"]


def test_stacks_follow_the_table(run):
    stack = run["test_in_c10d[gloo-w8]"].text.partition("--- ranks 3, 4: in all_reduce")[2]
    assert re.search(r"in stand_in_c10d\n.*\n.*distributed_c10d.py:\d+ in all_reduce", stack, re.S)


@pytest.mark.parametrize(
    ("ranks", "state", "source"),
    [
        ("0", "holding the GIL", "ctypes.PyDLL(None).sleep(100_000)"),
        ("1", "outside c10d calls", "signal.pause()"),
        ("2", "stopped by a signal", "os.kill(os.getpid(), signal.SIGSTOP)"),
        ("3", "outside c10d calls", "thread.join()"),
    ],
)
def test_unresponsive_rank_is_located(run, ranks, state, source):
    assert table(run.failure("test_unresponsive[gloo-w5]"))[ranks][::2] == [state, source]


def test_other_threads_of_the_test_are_shown(run):
    assert "in wait_in_a_thread" in run["test_unresponsive[gloo-w5]"].text


def test_endless_output_neither_delays_the_deadline_nor_fills_the_report(run):
    test = run["test_unresponsive[gloo-w5]"]
    assert test.headline == "hang: ranks 0-4 had not finished after 2 s"
    assert len(test.stdout) < 200_000


def test_unresponsive_ranks_are_killed(run):
    pids = re.findall(r"^\[rank \d\] (\d+)$", run["test_unresponsive[gloo-w5]"].stdout, re.M)
    assert [psutil.pid_exists(int(pid)) for pid in pids] == [False] * 5


def test_failure_does_not_wait_out_the_deadline_of_a_busy_peer(run):
    failure = run.failure("test_peer_that_never_ends")
    assert failure.headline == "rank 1 failed: assert 1 != 1"
    assert table(failure)["0"][0] == "outside c10d calls"


def test_world_goes_on_after_a_hang_that_a_fake_clock_cannot_prolong(run):
    run.assert_passed("test_caught")


def test_next_test_gets_healthy_ranks(run):
    run.assert_passed("test_afterwards")
