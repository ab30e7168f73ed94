import os

import pytest

from c10d_cts import CORE, EXTENDED, requirement, trait


def core(slug):
    return requirement(f"init.{slug}", level=CORE, basis="a test")


@core("passes")
@pytest.mark.world(size=[2, 3])
@pytest.mark.parametrize("flavour", ["mild"])
def test_passes(rank, flavour):
    """Every rank has its group."""
    assert rank.sync(rank.index) == list(range(rank.world_size))


@core("quiet")
def test_quiet(rank):
    """No variant turns the volume up."""
    assert os.getenv("VOLUME") is None


@requirement("p2p.claimed", level=EXTENDED, basis="a test", needs=["tags"])
def test_claimed(rank):
    """A feature that works."""


@requirement("abort.unclaimed", level=EXTENDED, basis="a test", needs=["abort"])
def test_unclaimed(rank):
    """A feature that does not work."""
    raise KeyError("ran")


@trait("init.index")
def test_index(rank):
    """What each rank calls itself."""
    return rank.index


@trait("init.agrees")
def test_agrees(rank):
    """Whether rank 0 agrees."""
    return True if rank.index == 0 else None
