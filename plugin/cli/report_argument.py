"""The REPORT argument of `publish`, `diff` and `expect`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from c10d_cts.reports.escaping import one_line
from c10d_cts.reports.model import Source
from c10d_cts.reports.storage import loading


def read_report(arguments: argparse.Namespace, path: Path) -> Source:
    try:
        source = loading.load(path)
    except loading.ReportError as error:
        arguments.fail(one_line(str(error)))
    if not source.report.complete:
        print(f"c10d-cts: {path} is from a run that was interrupted", file=sys.stderr)
    return source
