"""Declaring a fault, and the cases that it is aimed at."""

from __future__ import annotations

import fnmatch
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

CONTROLS = ("devices.results-stay-in-place", "p2p.batch-one-way")
"""Quick, and between them they make a group, reduce, broadcast, send and receive."""
HANG_SECONDS = 2.0


@dataclass(frozen=True)
class Aim:
    requirement: str
    cases: str
    """A glob. Every case that it matches must have the status."""
    status: str
    by_own_check: bool = True
    """False where the backend's own exception fails the case, which proves nothing of the test."""

    @classmethod
    def parse(cls, text: str, status: str) -> Aim:
        requirement, _, cases = text.removesuffix("]").partition("[")
        return cls(requirement, cases or "*", status)

    def covers(self, requirement: str, case: str) -> bool:
        return requirement == self.requirement and fnmatch.fnmatchcase(case, self.cases)


@dataclass(frozen=True)
class Fault:
    name: str
    area: str
    sentence: str
    implementation: type
    aims: tuple[Aim, ...]
    controls: tuple[Aim, ...]
    hang_seconds: float
    claims: tuple[str, ...]

    def expectation(self, requirement: str, case: str) -> Aim | None:
        return next((a for a in self.aims + self.controls if a.covers(requirement, case)), None)


def fault(
    *,
    fails: str | Sequence[str] = (),
    hangs: str | Sequence[str] = (),
    crashes: str | Sequence[str] = (),
    raises: str | Sequence[str] = (),
    passes: str | Sequence[str] = CONTROLS,
    hang_seconds: float = HANG_SECONDS,
    claims: Sequence[str] = (),
) -> Callable[[type], Fault]:
    """Make a class a fault. Name cases as in `p2p.order` or `p2p.order[w2-sends-*]`.

    `passes` shows that the fault does not break everything. `hang_seconds` is the deadline of the
    cases in `hangs`: a sound backend must finish them well within it. `claims` adds features.
    """

    def declare(implementation: type) -> Fault:
        aims = _aims(fails, "fail") + _aims(hangs, "hang") + _aims(crashes, "crash")
        aims += tuple(replace(aim, by_own_check=False) for aim in _aims(raises, "fail"))
        if not (aims and passes and implementation.__doc__):
            raise ValueError(f"{implementation.__name__} needs an aim, a control and a docstring")
        return replace(
            unaimed(implementation, aims[0].requirement.partition(".")[0]),
            aims=aims,
            controls=_aims(passes, "pass"),
            hang_seconds=hang_seconds,
            claims=tuple(claims),
        )

    return declare


def unaimed(implementation: type, area: str) -> Fault:
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", implementation.__name__).lower()
    sentence = " ".join(inspect.cleandoc(implementation.__doc__).split())
    return Fault(name, area, sentence, implementation, (), (), HANG_SECONDS, ())


def _aims(texts: str | Sequence[str], status: str) -> tuple[Aim, ...]:
    return tuple(Aim.parse(text, status) for text in ([texts] if isinstance(texts, str) else texts))
