"""One verdict from all ranks: failures, crashes, and deaths that were meant."""

import re

import pytest
from support.project import once


@once
def run(project):
    # At this scale, waiting out any deadline or grace period would trip the backstop.
    return project.add("verdicts").pytest("--c10d-time-scale=10000")


@pytest.mark.parametrize(
    ("actions", "outcome", "headline"),
    [
        ("skip+fail", "failed", "rank 1 failed: KeyError: 1"),
        ("fail+skip", "failed", "rank 0 failed: KeyError: 0"),
        ("pass+fail", "failed", "rank 1 failed: KeyError: 1"),
        ("xfail+fail", "failed", "rank 1 failed: KeyError: 1"),
        ("skip+crash", "failed", "rank 1 crashed: exited with code 3"),
        ("fail+crash", "failed", "rank 1 crashed: exited with code 3"),
        ("pass+skip", "skipped", "rank 1: asked for"),
        ("skip+xfail", "xfailed", "rank 1: asked for"),
    ],
)
def test_worst_outcome_wins(run, actions, outcome, headline):
    test = run[f"test_mixed[{actions}]"]
    assert (test.outcome, test.headline.removeprefix("reason: ")) == (outcome, headline)


def test_ranks_that_failed_alike_share_a_traceback_and_keep_their_values(run):
    failure = run.failure("test_alike[gloo-w5]")
    assert failure.headline == "ranks 0-2, 4 failed: assert 0 == 3"
    assert failure.text.count("def test_alike") == 1
    assert "rank 4: assert 4 == 3" in failure.text


def test_ranks_that_failed_differently_are_all_shown(run):
    text = run.failure("test_unlike[gloo-w3]").text
    assert re.search(r"--- rank 0 ---.*KeyError: 'one way'", text, re.S)
    assert re.search(r"--- ranks 1, 2 \(rank 1 shown\) ---.*OSError: another way", text, re.S)


def test_calls_of_pytest_fail_on_different_lines_are_not_folded(run):
    text = run.failure("test_unlike_calls_of_fail").text
    assert sorted(re.findall("^--- (.*) ---", text, re.M)) == ["rank 0", "rank 1"]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("test_peers_blocked_in_a_collective[gloo-w3]", "0, 2 +in all_reduce on the default group"),
        ("test_peer_blocked_on_the_board", r"0 +in rank.wait_for\('never'\)"),
    ],
)
def test_failure_does_not_wait_for_blocked_peers(run, name, row):
    failure = run.failure(name)
    assert failure.headline == "rank 1 failed: assert 1 != 1"
    assert re.search(f"^{row}", failure.text, re.M)


def test_peers_of_a_crashed_rank_are_consequences(run):
    failure = run.failure("test_peers_lose_a_crashed_rank[gloo-w3]")
    assert failure.headline == "rank 2 crashed: exited with code 7"
    assert "Consequences:\n  ranks 0, 1: RuntimeError" in failure.text


def test_lost_connection_is_no_cause_even_when_it_comes_first(run):
    failure = run.failure("test_lost_connection_is_heard_of_first")
    assert failure.headline == "rank 1 failed: KeyError: 'the cause'"
    assert "Consequences:\n  rank 0: RuntimeError: Connection closed by peer" in failure.text


def test_lost_connections_are_the_cause_when_there_is_no_other(run):
    failure = run.failure("test_only_lost_connections")
    assert failure.headline == "ranks 0, 1 failed: RuntimeError: Connection reset by peer"
    assert "Consequences" not in failure.text


@pytest.mark.parametrize(
    ("how", "end"),
    [
        ("segfault", "killed by SIGSEGV"),
        ("abort", "killed by SIGABRT"),
        ("sigkill", "killed by SIGKILL"),
        ("sigterm", "killed by SIGTERM"),
        ("sigint", "killed by SIGINT"),
        ("os_exit", "exited with code 0"),
        ("sys_exit", "exited with code 0"),
        ("sys_exit_text", "exited with code 1"),
    ],
)
def test_crash_shows_the_signal_the_stack_and_the_output(run, how, end):
    failure = run.failure(f"test_crash[{how}]")
    assert failure.headline == f"rank 1 crashed: {end}"
    assert "in test_crash\n    DEATHS[how]()" in failure.text
    assert failure.stdout == "[rank 1] about to die\n"


def test_crash_without_a_stack_says_so(run):
    failure = run.failure("test_crash[c_exit]")
    assert failure.headline == "rank 1 crashed: exited with code 0"
    assert "no stack" in failure.text


@pytest.mark.parametrize("name", ["test_declared_death", "test_expected_death"])
def test_death_that_was_meant_passes(run, name):
    run.assert_passed(name)


@pytest.mark.parametrize(
    ("name", "headline"),
    [
        ("test_death_that_does_not_come", "rank 1 failed: meant to die, but reached the end"),
        ("test_death_of_another_rank", "rank 0 crashed: exited with code 0"),
        ("test_failure_after_a_declared_death", "rank 0 failed: assert 0 == 1"),
    ],
)
def test_declared_death_excuses_nothing_else(run, name, headline):
    assert run.failure(name).headline.startswith(headline)


def test_forked_child_cannot_answer_for_its_rank(run):
    assert "the parent's outcome" in run.failure("test_forked_child_that_returns").headline


@pytest.mark.parametrize(
    "name",
    [
        "NeedsTwoArguments",
        "Frozen",
        "Unprintable",
        "ValueError",
        "UnicodeError",
        "KeyboardInterrupt",
        "StopIteration",
        "SyntaxError",
    ],
)
def test_awkward_exception_is_an_ordinary_failure(run, name):
    headline = run.failure(f"test_awkward_exception[{name}]").headline
    assert headline.startswith(f"ranks 0, 1 failed: {name}")


def test_endless_recursion_is_cut_short(run):
    failure = run.failure("test_endless_recursion")
    assert "RecursionError" in failure.headline
    assert failure.text.count("test_endless_recursion(rank)") < 20


def test_chained_exception_shows_its_cause(run):
    assert "KeyError: 'root'" in run.failure("test_chained_exception").text


def test_next_test_gets_healthy_ranks(run):
    run.assert_passed("test_afterwards")
