import pytest

from c10d_cts import CORE, requirement, trait


def core(slug):
    return requirement(f"init.{slug}", level=CORE, basis="a test")


@trait("init.first")
def test_first(rank):
    """A trait cannot fail, so it must not use up the one result."""


@core("poisoned")
@pytest.mark.world(env={"POISON": "1"})
def test_poisoned(rank):
    """Its own environment."""


@core("plain")
@pytest.mark.world(size=[2, 3])
@pytest.mark.parametrize("number", range(5))
def test_plain(rank, number):
    """The group is ready."""


@core("own-init")
@pytest.mark.world(init=False)
@pytest.mark.parametrize("number", range(3))
def test_own_init(rank, number):
    """The test makes the group."""
    rank.init_process_group()
