from __future__ import annotations

import pytest

from c10d_cts.conformance.support.pairwise import Combinations, exhaustive, pairwise
from c10d_cts.fixtures.protocol.serialization import ByName

_SLOW_IMPORTS = ("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.pipelining")


@pytest.fixture
def thorough(pytestconfig: pytest.Config) -> bool:
    return bool(pytestconfig.getoption("--c10d-thorough"))


@pytest.fixture
def combinations(thorough: bool) -> Combinations:
    return exhaustive if thorough else pairwise


@pytest.fixture
def slow_imports() -> list[ByName]:
    """Ranks import these while they load the test, so that the seconds are not the test's."""
    return [ByName(module) for module in _SLOW_IMPORTS]
