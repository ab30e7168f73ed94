"""`c10d-cts publish`: reports from any lanes, machines and torch versions, as one site."""

from __future__ import annotations

import argparse
from pathlib import Path

from c10d_cts.cli.report_argument import read_report
from c10d_cts.reports.analysis.conformance import summarize
from c10d_cts.reports.analysis.merge import join
from c10d_cts.reports.escaping import one_line, plural
from c10d_cts.reports.model import Source
from c10d_cts.reports.render import outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", nargs="+", type=Path, metavar="REPORT", help="a report.json, or its folder"
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="DIR", help="the site's folder"
    )
    parser.epilog = "Exit code 0: written, whatever the results. 2: bad usage, or a bad report."


def execute(arguments: argparse.Namespace) -> int:
    sources: list[Source] = []
    for path in arguments.reports:
        source = read_report(arguments, path)
        if all(source.report != earlier.report for earlier in sources):
            sources.append(source)
    joined = join(sources)
    summaries = summarize(joined)
    try:
        outputs.publish(joined, summaries, arguments.output)
    except OSError as error:
        arguments.fail(f"cannot write the site to {arguments.output}: {error.strerror}")
    for each in summaries:
        conflicts = f"; runs conflict on {plural(each.conflicts, 'requirement')}"
        verdict = each.verdict.text + conflicts * bool(each.conflicts)
        print(one_line(f"{joined.label(each.joined)}: {verdict}"))
    print(f"site: {arguments.output / 'index.html'}")
    return 0
