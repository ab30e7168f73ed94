"""Generated programs: a small share that the seed decides. `c10d-cts fuzz` searches for longer."""

from __future__ import annotations

import itertools

import pytest

from c10d_cts.conformance.programs.avoidance import OVERLAP, OVERLAPS
from c10d_cts.conformance.programs.generation import THEMES, overlapping, sketches
from c10d_cts.conformance.programs.search import Search
from c10d_cts.conformance.requirement import CORE, requirement
from c10d_cts.fixtures.world import World

BASIS = "documentation of torch.distributed, for each call and for the order of calls"
DEADLINE = 15
"""For one program, which takes milliseconds."""


@pytest.fixture
def share(thorough: bool) -> int:
    return 100 if thorough else 6


@requirement("programs.generated", level=CORE, basis=BASIS)
@pytest.mark.world(size=[2, 3, 4], timeout=DEADLINE)
def test_generated(world: World, c10d_search: Search, c10d_theme: str, share: int) -> None:
    """A generated program of legal calls finishes, with the right tensors on every rank."""
    programs = sketches(world.size, [THEMES[c10d_theme]], c10d_search.seed, per_theme=share)
    c10d_search.check(itertools.islice(programs, share))


@requirement(OVERLAP, level=CORE, basis=BASIS)
@pytest.mark.world(size=3, timeout=DEADLINE)
@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlap(world: World, c10d_search: Search, overlap: str, share: int) -> None:
    """Async ops survive whatever is called before they are waited for.

    On a backend with streams they are waited for before another group is used, as NCCL demands.
    """
    seed, tail = c10d_search.seed, range(1, 3)
    programs = sketches(world.size, [THEMES["mixed"]], seed, per_theme=share, length=tail)
    c10d_search.check(overlapping(each, overlap) for each in itertools.islice(programs, share))
