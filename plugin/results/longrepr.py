"""Showing a verdict in place of the harness's own traceback."""

from __future__ import annotations

import traceback

import pytest

from c10d_cts.fixtures.compat.pytest_internals import plain_failure
from c10d_cts.fixtures.errors import HarnessError
from c10d_cts.fixtures.protocol import stacks
from c10d_cts.fixtures.verdicts.failures import failure_behind


def present(item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
    failure = failure_behind(error)
    if failure is None and not isinstance(error, HarnessError):
        return
    path, line = str(item.path), (item.location[1] or 0) + 1
    if failure is not None and (raised := failure.verdict.raised):
        path, line = raised.path, raised.line
    sections = [str(failure or error)]
    callers = [
        stacks.Frame(frame.filename, frame.lineno or 0, frame.name)
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == str(item.path)
    ]
    if callers:
        sections.append(f"--- called from pytest ---\n{stacks.format_frames(callers)}")
    # Hypothesis adds its smallest example as notes, to the exception that it was given.
    notes = [note for note in getattr(error, "__notes__", ()) if note not in sections[0]]
    sections.append("\n".join(notes))
    report.longrepr = plain_failure("\n\n".join(filter(None, sections)), path, line)
