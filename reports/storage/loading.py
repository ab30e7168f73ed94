"""Reading a report that may come from anywhere."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from c10d_cts.reports.model import FORMAT, Report, Source, cut, first_line
from c10d_cts.reports.storage import journal

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 16
_OPTIONAL = {"filtered": True, "spec": []}
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which no report is"


class ReportError(ValueError):
    """The message is one line, and names the file."""


def load(path: Path) -> Source:
    """`path` is a `report.json`, or its folder. Raises ReportError."""
    file = path
    try:
        file = _find(path)
        report = _convert(_parse(_read(file), is_journal=file.name == journal.NAME))
    except OSError as error:
        raise ReportError(f"{file}: {error.strerror}") from None
    except ReportError as error:
        raise ReportError(first_line(f"{file} {error}", 500)) from None
    return Source(report, file.parent)


def schema() -> dict[str, Any]:
    """The JSON Schema of `report.json`, as `report.schema.json` holds it."""
    _, parts = msgspec.json.schema_components([Report])
    top = parts.pop("Report")
    top["properties"] = {"format": {"const": FORMAT}, **top["properties"]}
    top["required"] = ["format", *(key for key in top["required"] if key not in _OPTIONAL)]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": parts}


def _find(path: Path) -> Path:
    """A journal is left only by a run that wrote no report, so it is the folder's last word."""
    if path.is_dir():
        return path / journal.NAME if (path / journal.NAME).exists() else path / "report.json"
    unwritten = path.name == "report.json" and not path.exists()
    return left if unwritten and (left := path.with_name(journal.NAME)).exists() else path


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        if file.stat().st_size > MAX_BYTES or len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ReportError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit for a report")
    if not data.strip():
        raise ReportError("is empty")
    return data


def _parse(data: bytes, is_journal: bool) -> Any:
    if not is_journal:
        return _json(data)
    *whole_lines, _torn = data.split(b"\n")
    lines = [_json(line) for line in whole_lines]
    try:
        return journal.replay(lines)
    except (LookupError, TypeError, ValueError):
        raise ReportError("is not a c10d-cts journal, or was cut off in its first line") from None


def _json(data: bytes) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"{word} is not a number")

    try:
        return json.loads(data, parse_constant=refuse)
    except RecursionError:
        raise ReportError(_TOO_DEEP) from None
    except ValueError as error:
        problem = "is truncated or damaged" if data.lstrip()[:1] == b"{" else "is not JSON"
        raise ReportError(f"{problem}: {error}") from None


def _convert(document: Any) -> Report:
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is not int or found < 1:
        raise ReportError("is not a report of c10d-cts: it has no format number")
    if found > FORMAT:
        raise ReportError(f"has format {found}, newer than {FORMAT}: upgrade c10d-cts to read it")
    _check_depth(document)
    try:
        report = msgspec.convert({**_OPTIONAL, **document}, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ReportError(f"is not a report of c10d-cts: {error}") from None
    report.results = [
        row if (short := cut(row.detail)) is row.detail else dataclasses.replace(row, detail=short)
        for row in report.results
    ]
    return report


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
    if level:
        raise ReportError(_TOO_DEEP)


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
