"""A test cannot spoil the next, and one that tidies up keeps its ranks warm."""

import re

import pytest
from support.project import once

SPOILERS = [
    "unmatched_send",
    "unmatched_receive",
    "crossed_tags",
    "lone_collective",
    "lone_functional_collective",
    "lone_store",
    "extra_group",
    "group_of_one_rank_only",
    "destroyed_group",
    "replaced_group",
    "environment",
    "default_dtype",
    "default_device",
    "grad_mode",
    "determinism",
    "directory",
    "import_path",
    "child",
    "daemon",
    "thread",
    "alarm",
    "closed_stdout",
    "disabled_logging",
    "skip_after_spoiling",
]
HARMLESS = [
    "nothing",
    "skip",
    "collectives",
    "messages",
    "tidy_changes",
    "late_import",
    "random_numbers",
    "warning_filters",
    "binary_output",
]


@once
def run(project):
    return project.add("isolation").pytest()


def pids(test):
    found = set(re.findall(r"\] pid (\d+)", test.stdout))
    assert len(found) == 2
    return found


def test_each_act_is_followed_by_its_check(run):
    names = list(run.tests)
    assert [name.replace("test_act", "test_next") for name in names[::2]] == names[1::2]
    assert len(names) == 2 * len(SPOILERS + HARMLESS)


@pytest.mark.parametrize("act", SPOILERS + HARMLESS)
def test_next_test_starts_clean(run, act):
    assert run[f"test_act[{act}]"].outcome == ("skipped" if "skip" in act else "passed")
    run.assert_passed(f"test_next[{act}]")


@pytest.mark.parametrize("act", HARMLESS)
def test_harmless_test_keeps_its_ranks_warm(run, act):
    assert pids(run[f"test_act[{act}]"]) == pids(run[f"test_next[{act}]"])


def test_megabytes_of_binary_output_are_cut_and_made_printable(run):
    output = run["test_act[binary_output]"].stdout
    assert "bytes left out" in output
    assert "[rank 0] the end\n" in output
    assert len(output) < 1_000_000
    assert "\0" not in output
    assert run["test_next[binary_output]"].stderr == ""
