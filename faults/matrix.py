"""Run every requirement on every planted fault, and show which caught which."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from c10d_cts.backends.did_you_mean import unknown
from c10d_cts.conformance.catalogue import requirements
from c10d_cts.conformance.requirement import AREAS, TRAIT
from faults import running
from faults.catalogue import FAULTS, UNPROVEN
from faults.declaration import Fault
from faults.outcome import Outcome, misses

_CAUGHT = ("fail", "hang", "crash")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    ids = [
        each.id
        for each in requirements().values()
        if each.level != TRAIT and (not options.area or each.area in options.area)
    ]
    faults = [FAULTS[name] for name in dict.fromkeys(options.faults)] or [
        fault for fault in FAULTS.values() if any(aim.requirement in ids for aim in fault.aims)
    ]

    def run(batch: Sequence[Fault]) -> list[Outcome]:
        return running.run(batch, aimed_only=options.aimed_only, areas=options.area)

    # A whole row takes minutes, so each gets its own process and is printed when it is done.
    batches = [faults] if options.aimed_only else [[fault] for fault in faults]
    counts, missed = dict.fromkeys(ids, 0), []
    with ThreadPoolExecutor(options.jobs) as pool:
        for batch, outcomes in zip(batches, pool.map(run, batches), strict=True):
            for fault in batch:
                for id in _print_row(fault, outcomes):
                    counts[id] += 1
                for aim in fault.aims + fault.controls:
                    missed += misses(fault, aim, outcomes) if aim.requirement in ids else []
    print("\nfaults caught by each requirement")
    for id, count in counts.items():
        print(f"{count:4}  {id}" + (f"  (unproven: {UNPROVEN[id]})" if id in UNPROVEN else ""))
    for miss in missed:
        print(f"\nMISSED {miss}")
    print(f"\n{len(faults)} faults, {len(missed)} cases not as declared")
    return 1 if missed else 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m faults.matrix", description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="run only these faults")
    parser.add_argument(
        "--area",
        action="append",
        default=[],
        choices=AREAS,
        help="run only this area and, unless faults are named, the faults aimed at it",
    )
    parser.add_argument("--aimed-only", action="store_true", help="run only aims and controls")
    parser.add_argument("--jobs", type=int, default=2, help="faults to run at once (default 2)")
    options = parser.parse_args(arguments)
    for name in options.faults:
        if name not in FAULTS:
            parser.error(unknown("fault", name, FAULTS))
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def _print_row(fault: Fault, outcomes: Sequence[Outcome]) -> set[str]:
    """Returns the requirements that caught the fault."""
    caught: dict[str, set[str]] = {}
    for outcome in outcomes:
        if outcome.fault == fault.name and outcome.status in _CAUGHT:
            caught.setdefault(outcome.requirement, set()).add(outcome.status)
    aimed = {aim.requirement for aim in fault.aims}
    lines = [
        f"{id} ({', '.join(sorted(statuses))}){', aimed' * (id in aimed)}"
        for id, statuses in caught.items()
    ]
    print(f"{fault.name}: {fault.sentence}")
    print(textwrap.indent("\n".join(lines) or "caught by nothing", "    "), flush=True)
    return set(caught)


if __name__ == "__main__":
    sys.exit(main())
