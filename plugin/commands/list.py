"""`c10d-cts list`."""

from __future__ import annotations

import argparse

from c10d_cts.backends.names import unknown
from c10d_cts.conformance import catalogue
from c10d_cts.conformance.requirement import AREAS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--area", action="append", default=[], help="list only this area")


def execute(arguments: argparse.Namespace) -> int:
    for area in arguments.area:
        if area not in AREAS:
            arguments.fail(unknown("area", area, AREAS))
    areas = arguments.area or AREAS
    listed = [each for each in catalogue.requirements().values() if each.area in areas]
    width = max((len(each.id) for each in listed), default=0)
    for each in listed:
        needs = f" [{', '.join(each.needs)}]" if each.needs else ""
        print(f"{each.id:<{width}}  {each.level:<8}  {each.sentence}{needs}")
    return 0
