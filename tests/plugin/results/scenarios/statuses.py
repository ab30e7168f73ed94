import os
import threading

import pytest

from c10d_cts import CORE, requirement, trait


def raise_(error):
    raise error


ENDINGS = {
    "passes": lambda rank: None,
    "fails": lambda rank: pytest.fail("<script>wrong</script>"),
    "asserts-unsupported": lambda rank: raise_(AssertionError("not supported")),
    "crashes": lambda rank: os._exit(0),
    "lacks": lambda rank: raise_(RuntimeError("Backend gloo does not support this")),
    "skips": lambda rank: pytest.skip("no second socket"),
}


@requirement("init.on-ranks", level=CORE, basis="a test")
@pytest.mark.parametrize("ending", ENDINGS)
def test_on_ranks(rank, ending):
    """It ends well."""
    ENDINGS[ending](rank)


@requirement("init.in-pytest", level=CORE, basis="a test")
@pytest.mark.parametrize("ending", ["asserts", "does-not-raise", "lacks", "typo", "cannot-copy"])
def test_in_pytest(world, ending):
    """It ends well."""
    if ending == "asserts":
        assert world.size == 0
    elif ending == "does-not-raise":
        with pytest.raises(KeyError):
            pass
    elif ending == "lacks":
        raise NotImplementedError("no such call")
    elif ending == "typo":
        world.rnu()
    world.run(print, threading.Lock())


@requirement("init.hangs", level=CORE, basis="a test")
@pytest.mark.world(timeout=0.1)
def test_hangs(rank):
    """It ends."""
    rank.wait_for("never")


@pytest.fixture
def broken():
    raise OSError("no disk")


@requirement("init.broken-fixture", level=CORE, basis="a test")
def test_broken_fixture(rank, broken):
    """It starts."""


@requirement("init.backstop", level=CORE, basis="a test")
@pytest.mark.timeout(0.1, func_only=True)
def test_backstop(world):
    """pytest-timeout's firing says nothing about the backend."""
    threading.Event().wait()


@trait("init.how-it-ends")
@pytest.mark.parametrize("ending", ["fails", "crashes", "lacks"])
def test_trait(rank, ending):
    """How it ends."""
    ENDINGS[ending](rank)


@requirement("init.listed", level=CORE, basis="a test")
@pytest.mark.parametrize(
    "listing", ["same", "changed", "vanished", "intermittent", "this-torch", "other-torch"]
)
def test_listed(rank, listing):
    """The expectations file says that it deviates."""
    assert listing in ("vanished", "intermittent")


@requirement("init.lacking", level=CORE, basis="a test")
def test_lacking(rank):
    """The expectations file says that the backend lacks it."""
    raise NotImplementedError
