"""pytest's own cost: tests that do nothing."""

import os

import pytest


@pytest.mark.parametrize("number", range(int(os.environ["BENCH_COUNT"])))
def test_nothing(number):
    pass
