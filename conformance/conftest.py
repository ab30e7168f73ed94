from __future__ import annotations

import pytest

from c10d_cts.conformance.support.pairwise import Combinations, exhaustive, pairwise


@pytest.fixture
def thorough(pytestconfig: pytest.Config) -> bool:
    return bool(pytestconfig.getoption("--c10d-thorough"))


@pytest.fixture
def combinations(thorough: bool) -> Combinations:
    return exhaustive if thorough else pairwise
