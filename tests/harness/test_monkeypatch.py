"""`monkeypatch` reaches the ranks, or is refused. It never misses them silently."""

import pytest
from support.project import once


@once
def run(project):
    return project.add("patching").pytest()


@pytest.mark.parametrize(
    "name",
    [
        "test_attributes_and_items_in_a_fixture",
        "test_patches_of_a_fixture_are_undone",
        "test_environment_directory_and_path_in_a_fixture",
        "test_in_the_body",
        "test_patches_of_the_body_are_undone",
        "test_between_runs",
        "test_wrapper_around_a_torch_function",
        "test_object_that_is_an_argument",
        "test_object_that_ranks_cannot_find_is_refused",
        "test_value_that_cannot_travel_is_refused",
        "test_patch_of_a_wider_fixture_that_keeps_no_reference",
    ],
)
def test_inner_check_holds(run, name):
    run.assert_passed(name)
