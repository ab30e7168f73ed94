import os

import pytest

from c10d_cts import CORE, requirement


@requirement("init.passes", level=CORE, basis="a test")
@pytest.mark.world(size=[2, 3])
def test_passes(rank):
    """It holds."""


@requirement("init.tells", level=CORE, basis="a test")
def test_tells(rank):
    """The backend keeps its secret."""
    if os.getenv("MISBEHAVE"):
        raise RuntimeError(f"the token is {os.environ['GLOO_AUTH_TOKEN']}")


@requirement("init.stalls", level=CORE, basis="a test")
@pytest.mark.world(timeout=100_000)
def test_stalls(rank):
    """The outer test kills the run here."""
    if os.getenv("MISBEHAVE"):
        rank.wait_for("never")
