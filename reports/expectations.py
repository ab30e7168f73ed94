"""Expectations files: a backend's known deviations, as TOML."""

from __future__ import annotations

import dataclasses
import difflib
import fnmatch
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from c10d_cts.reports.model import DEVIATIONS, Result

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_FILE_KEYS = ("format", "backend", "deviation")
_PATTERN_KEYS = ("requirement", "backend", "variant", "device", "case")
_ENTRY_KEYS = (*_PATTERN_KEYS, "torch", "status", "reason", "intermittent")
# "pass" lets a later entry take back an earlier one.
_STATUSES = (*DEVIATIONS, "pass")


class ExpectationsError(Exception):
    """A file is wrong. The message is one line, and names the file and the entry."""


@dataclass(frozen=True)
class Expectation:
    source: str
    patterns: Mapping[str, Sequence[str]]
    """For each field of a result, shell-style patterns of which one must match."""
    torch: SpecifierSet
    status: str
    reason: str
    intermittent: bool

    def covers(self, result: Result, torch_version: str) -> bool:
        return all(
            any(_matches(getattr(result, name), pattern) for pattern in patterns)
            for name, patterns in self.patterns.items()
        ) and self.torch.contains(Version(torch_version).base_version)


def apply(expectations: Sequence[Expectation], result: Result, torch_version: str) -> Result:
    """Set `expected` and `reason`. The last entry that covers the result counts."""
    if result.status in ("error", "not_run"):
        return dataclasses.replace(result, expected=result.status == "not_run")
    listed = next((e for e in reversed(expectations) if e.covers(result, torch_version)), None)
    if not result.claimed:
        same = listed is not None and listed.status == result.status
        return dataclasses.replace(result, reason=listed.reason if listed and same else "")
    if listed is None or listed.status == "pass":
        return dataclasses.replace(result, expected=result.status == "pass")
    if listed.intermittent or result.status == listed.status:
        return dataclasses.replace(result, reason=listed.reason)
    change = f"{listed.source} expects {listed.status}, but the status is {result.status}"
    detail = f"{change}\n\n{result.detail}".rstrip()
    return dataclasses.replace(result, expected=False, reason=listed.reason, detail=detail)


def check_names(expectations: Sequence[Expectation], field: str, valid: Collection[str]) -> None:
    """An entry that can match nothing is a typing mistake."""
    for entry in expectations:
        for pattern in entry.patterns.get(field, ()):
            if not any(_matches(name, pattern) for name in valid):
                raise ExpectationsError(f"{entry.source}: {_unknown(field, pattern, valid)}")


def load(path: Path) -> list[Expectation]:
    document = _lowered(_read(path), _FILE_KEYS, str(path))
    if document.get("format", FORMAT) != FORMAT:
        found = document["format"]
        raise ExpectationsError(f"{path}: this version reads format {FORMAT}, not {found!r}")
    entries = document.get("deviation", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ExpectationsError(f"{path}: write each deviation under [[deviation]]")
    shared = {"backend": document["backend"]} if "backend" in document else {}
    expectations = []
    for number, entry in enumerate(entries, 1):
        source = f"{path}, deviation {number}"
        expectations.append(_parse({**shared, **_lowered(entry, _ENTRY_KEYS, source)}, source))
    return expectations


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return dict(tomllib.loads(data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")))
    except OSError as error:
        raise ExpectationsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ExpectationsError(f"{path}: line {line} is not UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ExpectationsError(f"{path}: not valid TOML: {error}") from None


def _lowered(table: Mapping[str, Any], keys: Collection[str], source: str) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise ExpectationsError(f"{source}: a key appears twice, in different letter case")
    for key in lowered:
        if key not in keys:
            raise ExpectationsError(f"{source}: {_unknown('key', key, keys)}")
    return lowered


def _parse(entry: Mapping[str, Any], source: str) -> Expectation:
    def text(key: str, value: object) -> str:
        if not isinstance(value, str) or not value.strip():
            problem = "is missing" if value is None else f"must be text, not {value!r}"
            raise ExpectationsError(f"{source}: {key} {problem}")
        return value.strip()

    patterns = {}
    for key in _PATTERN_KEYS:
        if key in entry or key == "requirement":
            value = entry.get(key)
            values = value if isinstance(value, list) and value else [value]
            patterns[key] = [text(key, each).lower() for each in values]
    status = text("status", entry.get("status")).lower()
    if status not in _STATUSES:
        raise ExpectationsError(f"{source}: {_unknown('status', status, _STATUSES)}")
    try:
        versions = SpecifierSet(text("torch", entry["torch"]) if "torch" in entry else "")
    except InvalidSpecifier:
        wanted = "a version range such as '>=2.6,<2.14'"
        raise ExpectationsError(
            f"{source}: torch must be {wanted}, not {entry['torch']!r}"
        ) from None
    intermittent = entry.get("intermittent", False)
    if not isinstance(intermittent, bool):
        raise ExpectationsError(f"{source}: intermittent must be true or false, without quotes")
    reason = text("reason", entry.get("reason"))
    return Expectation(source, patterns, versions, status, reason, intermittent)


def _matches(value: str, pattern: str) -> bool:
    # A case's name may hold brackets, which a pattern would read as a set of characters.
    return value.lower() == pattern or fnmatch.fnmatchcase(value.lower(), pattern)


def _unknown(kind: str, name: str, valid: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    return f"unknown {kind} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else "")
