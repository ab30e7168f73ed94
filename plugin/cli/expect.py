"""`c10d-cts expect`: an expectations file under which a report's run is green."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from packaging.version import InvalidVersion

from c10d_cts.backends.builtin import DESCRIPTORS
from c10d_cts.cli.report_argument import read_report
from c10d_cts.reports.escaping import one_line, plural
from c10d_cts.reports.expectations import model
from c10d_cts.reports.expectations.model import Expectation, ExpectationsError
from c10d_cts.reports.expectations.updating import Update
from c10d_cts.reports.model import Report
from c10d_cts.reports.storage import atomic_write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path, metavar="REPORT", help="a report.json, or its folder")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="written, or updated"
    )
    parser.add_argument(
        "--this-torch",
        action="store_true",
        help="change only what is expected of the report's torch version",
    )
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="FILE replaces the file that the backend ships, and does not add to it",
    )
    parser.epilog = "Exit code 0: FILE is up to date. 2: bad usage, or a bad input file."


def execute(arguments: argparse.Namespace) -> int:
    report = read_report(arguments, arguments.report).report
    path: Path = arguments.output
    if all(result.status in ("not_run", "error") for result in report.results):
        arguments.fail(f"no case of {arguments.report} ran, so it says nothing about a backend")
    try:
        shipped = {} if arguments.standalone else _shipped(report, path)
        update = Update(report, shipped, arguments.this_torch)
        _write(update, path)
    except InvalidVersion:
        arguments.fail(f"{arguments.report} has no version of torch, but {report.torch!r}")
    except ExpectationsError as error:
        arguments.fail(one_line(str(error)))
    except OSError as error:
        arguments.fail(f"cannot write {path}: {error.strerror}")
    changes = ", ".join(f"{count} {verb}" for verb, count in update.done.items())
    print(f"{path}: {f'entries: {changes}' if changes else 'every result is expected already'}")
    if errors := sum(result.status == "error" for result in report.results):
        what = f"{plural(errors, 'case')} ended in an error of the suite"
        print(f"c10d-cts: {what}, which cannot be expected", file=sys.stderr)
    return 0


def _write(update: Update, path: Path) -> None:
    old = model.read(path) if path.exists() else None
    ending = "\r\n" if old and "\r\n" in old else "\n"
    text = update.of(old and model.with_plain_endings(old), path)
    if update.done or old is None:
        atomic_write.replace_all({path.resolve(): text.replace("\n", ending)})


def _shipped(report: Report, own: Path) -> dict[str, list[Expectation]]:
    """Another party's descriptor may import torch, so the report names its file."""
    paths = {each.name: each.expectations for each in DESCRIPTORS if each.expectations}
    paths.update(
        {each.backend: Path(each.expectations) for each in report.setups if each.expectations}
    )
    return {
        name: model.load(path)
        for name, path in paths.items()
        if path.is_file() and path.resolve() != own.resolve()
    }
