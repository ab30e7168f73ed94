"""`world.run`, the `world` marker's settings, and hypothesis."""

import re

import pytest
from support.project import once


@once
def run(project):
    project.write("preloaded.py", "import os; IMPORTED_IN = os.getpid()")
    return project.add("world_run").pytest("-o", "c10d_preload=preloaded")


@pytest.mark.parametrize(
    "name",
    [
        "test_results_come_in_rank_order",
        "test_large_values_travel_both_ways",
        "test_tensor_with_a_graph_comes_back",
        "test_ranks_keep_their_state_between_runs",
        "test_exception_keeps_its_type_and_the_next_run_gets_new_ranks",
        "test_crash_can_be_caught",
        "test_rank_that_was_meant_to_die_returns_none",
        "test_warnings_can_be_caught",
        "test_what_cannot_travel_is_named",
        "test_board_orders_ranks_and_is_wiped_between_runs",
        "test_fresh_ranks_are_new_and_never_reused[1]",
        "test_fresh_ranks_are_new_and_never_reused[2]",
        "test_warm_ranks_were_not_fresh_ones",
        "test_own_init_through_the_environment[gloo-w3]",
        "test_own_init_twice_through_the_harness",
        "test_env_reaches_only_the_ranks",
        "test_env_does_not_outlast_its_test",
        "test_env_that_torch_reads_at_import",
        "test_ranks_fork_from_a_template_that_has_done_the_imports",
        "test_property",
    ],
)
def test_inner_check_holds(run, name):
    run.assert_passed(name)


def test_hypothesis_shrinks_a_failure_on_one_rank(run):
    failure = run.failure("test_false_property")
    assert failure.headline == "rank 1 failed: assert (17 * 1) < 17"
    assert re.search(r"test_false_property\(\n.*\n +number=17,", failure.text)


def test_failure_shows_the_rank_and_then_the_call_in_pytest(run):
    text = run.failure("test_failure_through_a_helper").text
    on_rank, _, in_pytest = text.partition("--- called from pytest ---")
    assert "return 1 / rank.index" in on_rank
    assert "world.run(divide)" in in_pytest


def test_an_expected_error_on_one_rank_hides_no_other_on_another(project):
    project.add("mixed_errors").pytest().assert_passed("test_two_errors")
