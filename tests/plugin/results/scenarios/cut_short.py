import os

import pytest

from c10d_cts import CORE, requirement


@requirement("init.cut-short", level=CORE, basis="a test")
@pytest.mark.world(timeout=100_000)
@pytest.mark.parametrize("turn", ["before", "during", "after"])
def test_cut_short(world, turn):
    """The outer test ends this process, or the whole run, in the second case."""

    def ring_and_wait(rank, pid):
        if rank.index == 0:
            with open("doorbell", "w") as doorbell:
                print(pid, file=doorbell)
        rank.wait_for("never")

    if turn == "during":
        world.run(ring_and_wait, os.getpid())
