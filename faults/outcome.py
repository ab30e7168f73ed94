"""How one case ended on one fault, and whether that is what the fault declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from faults.declaration import Aim, Fault


@dataclass(frozen=True)
class Outcome:
    fault: str
    requirement: str
    case: str
    status: str
    detail: str
    by_the_requirement: bool
    """It ended in the test's own assertion, hang or crash: not at start-up, nor by an exception."""


def misses(fault: Fault, aim: Aim, outcomes: Sequence[Outcome]) -> list[str]:
    """What went otherwise than declared. Empty when the aim, or the control, holds."""
    own = [o for o in outcomes if o.fault == fault.name and aim.covers(o.requirement, o.case)]
    found = [] if own else [f"{fault.name}: no case ran for {aim.requirement}[{aim.cases}]"]
    for outcome in own:
        title = f"{fault.name}: {outcome.requirement}[{outcome.case}]"
        if outcome.status != aim.status:
            found.append(f"{title} gave {outcome.status}, not {aim.status}\n{outcome.detail}")
        elif aim.status != "pass" and aim.by_own_check and not outcome.by_the_requirement:
            found.append(f"{title} was not ended by the requirement's own check\n{outcome.detail}")
    return found
