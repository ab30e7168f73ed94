"""Code that runs only in ranks counts as covered."""

import json

import pytest

LIBRARY = """
def choose(index):
    if index == 0:
        found = "first"
    elif index == 1:
        found = "second"
    else:
        found = "never"
    if index < 2:
        found += "!"
    return found
"""
TEST = """
import library
def test_it(rank):
    assert library.choose(rank.index)
"""


@pytest.mark.parametrize(
    ("command", "missing_branches"),
    [
        ("pytest --cov=library --cov-report=", None),
        ("pytest --cov=library --cov-report= --cov-branch -n 1", [[4, 7], [8, 10]]),
        ("coverage run --branch -m pytest", [[4, 7], [8, 10]]),
    ],
)
def test_lines_and_branches_of_all_ranks_add_up(project, command, missing_branches):
    project.write("library.py", LIBRARY)
    project.write("test_it.py", TEST)
    assert project.python("-m", *command.split()).code == 0
    project.python("-m", "coverage", "json")
    measured = json.loads((project.path / "coverage.json").read_text())["files"]["library.py"]
    assert measured["missing_lines"] == [7]
    assert measured.get("missing_branches") == missing_branches
