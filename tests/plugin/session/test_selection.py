"""Which cases a test becomes. Collection alone shows it, so no rank starts."""

import re

import pytest

TESTS = """
import pytest

def test_plain(rank): pass

@pytest.mark.world(size=[1, 3])
def test_sized(world): pass

@pytest.mark.nccl
def test_pinned(rank): pass
"""
SPEC = """
import pytest
from c10d_cts import CORE, requirement

@requirement("init.scales", level=CORE, basis="")
def test_scales(rank):
    "Holds at any size."

@requirement("abort.fixed", level=CORE, basis="", scales=False)
def test_fixed(rank):
    "Holds at one size."
"""


def collected(project, source, *arguments):
    project.write("test_it.py", source)
    run = project.pytest("--collect-only", "-q", "--strict-markers", *arguments)
    return re.findall(r"^test_it.py::test_(\S+)", run.stdout, re.M)


@pytest.mark.parametrize(
    ("arguments", "cases"),
    [
        ([], "plain[gloo-w2] sized[gloo-w1] sized[gloo-w3] pinned[nccl-w2]"),
        (["-m", "not nccl"], "plain[gloo-w2] sized[gloo-w1] sized[gloo-w3]"),
        (["-m", "nccl"], "plain[nccl-w2] sized[nccl-w1] sized[nccl-w3] pinned[nccl-w2]"),
        (["-m", "nccl and not multi_gpu"], "sized[nccl-w1]"),
        (["-m", "cpu"], "plain[gloo-w2] sized[gloo-w1] sized[gloo-w3]"),
        (["--c10d-backend=ucc", "--c10d-backend=mpi", "-kplain"], "plain[ucc-w2] plain[mpi-w2]"),
        (["--c10d-world-size=3"], "plain[gloo-w3] sized[gloo-w3] pinned[nccl-w3]"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_cases_of_a_users_tests(project, arguments, cases):
    assert collected(project, TESTS, *arguments) == cases.split()


def test_requirements_run_on_every_backend(project):
    cases = collected(project, SPEC, "--c10d-area=init")
    assert {f"scales[{name}-w2]" for name in ("gloo", "nccl", "xccl", "mpi", "ucc")} <= set(cases)
    assert all(case.startswith("scales") for case in cases)


def test_larger_world_is_given_only_to_requirements_that_scale(project):
    assert collected(project, SPEC, "-mgloo", "--c10d-world-size=5") == ["scales[gloo-w5]"]
