"""Expectations files: a backend's known deviations, as TOML."""

from __future__ import annotations

import dataclasses
import difflib
import fnmatch
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from c10d_cts.reports.expectations.toml_lines import Lines
from c10d_cts.reports.model import DEVIATIONS, Result

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_FILE_KEYS = ("format", "backend", "deviation")
_PATTERN_KEYS = ("requirement", "backend", "variant", "device", "case")
_ENTRY_KEYS = (*_PATTERN_KEYS, "torch", "status", "reason", "intermittent", "emulated")
# "pass" lets a later entry take back an earlier one.
_STATUSES = (*DEVIATIONS, "pass")


Locator = Callable[[str], str]
"""Given a key, names the file and the line that sets it."""


class ExpectationsError(Exception):
    """A file is wrong. The message is one line, and names the file and the line."""


@dataclass(frozen=True)
class Expectation:
    locate: Locator
    patterns: Mapping[str, Sequence[str]]
    """For each field of a result, shell-style patterns of which one must match."""
    torch: SpecifierSet
    statuses: tuple[str, ...]
    """Those that it accepts. An intermittent deviation's end with "pass"."""
    reason: str
    emulated: Collection[bool] = (False,)
    """It speaks of results on emulated devices, of those on real ones, or of both."""

    def covers(self, case: Any, torch_version: str) -> bool:
        """`case` has a result's requirement, backend, variant, device, case and emulated."""
        return (
            case.emulated in self.emulated
            and all(
                any(matches(getattr(case, name), pattern) for pattern in patterns)
                for name, patterns in self.patterns.items()
            )
            and self.torch.contains(Version(torch_version).base_version)
        )


def deciding(entries: Sequence[Expectation], case: object, torch: str) -> Expectation | None:
    """The last entry that covers a case counts."""
    return next((entry for entry in reversed(entries) if entry.covers(case, torch)), None)


def apply(expectations: Sequence[Expectation], result: Result, torch_version: str) -> Result:
    """Set `expected` and `reason`."""
    if result.status in ("error", "not_run"):
        return dataclasses.replace(result, expected=result.status == "not_run")
    listed = deciding(expectations, result, torch_version)
    if not result.claimed:
        same = listed and result.status in listed.statuses and result.status != "pass"
        return dataclasses.replace(result, reason=listed.reason if listed and same else "")
    if listed is None or listed.statuses == ("pass",):
        return dataclasses.replace(result, expected=result.status == "pass")
    if result.status in listed.statuses:
        return dataclasses.replace(result, reason=listed.reason)
    wanted = " or ".join(listed.statuses)
    change = f"{listed.locate('status')} expects {wanted}, but the status is {result.status}"
    detail = f"{change}\n\n{result.detail}".rstrip()
    return dataclasses.replace(result, expected=False, reason=listed.reason, detail=detail)


def own_detail(result: Result) -> str:
    """Without the line that `apply` puts first where an entry expects another status."""
    contradicted = result.reason and not result.expected
    return result.detail.partition("\n\n")[2] if contradicted else result.detail


def check_names(expectations: Sequence[Expectation], field: str, valid: Collection[str]) -> None:
    """An entry that can match nothing is a typing mistake."""
    for entry in expectations:
        for pattern in entry.patterns.get(field, ()):
            if not any(matches(name, pattern) for name in valid):
                raise ExpectationsError(f"{entry.locate(field)}: {_unknown(field, pattern, valid)}")


def load(path: Path) -> list[Expectation]:
    return parse(with_plain_endings(read(path)), path)


def with_plain_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read(path: Path) -> str:
    """With its line endings as they are."""
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return data.decode(encoding)
    except OSError as error:
        raise ExpectationsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ExpectationsError(f"{path}: line {line} is not UTF-8") from None


def parse(text: str, path: Path) -> list[Expectation]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last = f"at line {len(text.splitlines())}, the last"
        cause = str(error).replace("at end of document", last)
        raise ExpectationsError(f"{path}: not valid TOML: {cause}") from None
    except RecursionError:
        raise ExpectationsError(f"{path}: its values are nested too deeply") from None
    lines = Lines(text)

    def locator(entry: int | None, inherited: Collection[str] = ()) -> Locator:
        return lambda key: (
            f"{path}, line {lines.of_key(None if key in inherited else entry, key) + 1}"
        )

    locate = locator(None)
    document = _lowered(document, _FILE_KEYS, locate)
    if (found := document.get("format", FORMAT)) != FORMAT:
        problem = f"this version reads format {FORMAT}, not {found!r}"
        raise ExpectationsError(f"{locate('format')}: {problem}")
    entries = document.get("deviation", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ExpectationsError(f"{locate('deviation')}: write each deviation under [[deviation]]")
    shared = {"backend": document["backend"]} if "backend" in document else {}
    expectations = []
    for number, entry in enumerate(entries):
        own = _lowered(entry, _ENTRY_KEYS, locator(number))
        expectations.append(_parse({**shared, **own}, locator(number, shared.keys() - own.keys())))
    return expectations


def _lowered(table: Mapping[str, Any], keys: Collection[str], locate: Locator) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for written, value in table.items():
        key = written.lower()
        if key in lowered:
            problem = f"the key {key!r} appears twice, in different letter case"
            raise ExpectationsError(f"{locate(key)}: {problem}")
        if key not in keys:
            raise ExpectationsError(f"{locate(key)}: {_unknown('key', key, keys)}")
        lowered[key] = value
    return lowered


def _parse(entry: Mapping[str, Any], locate: Locator) -> Expectation:
    def refuse(key: str, problem: str) -> NoReturn:
        raise ExpectationsError(f"{locate(key)}: {problem}") from None

    def text(key: str, value: object) -> str:
        if not isinstance(value, str) or not value.strip():
            refuse(
                key, f"{key} is missing" if value is None else f"{key} must be text, not {value!r}"
            )
        return value.strip()

    def words(key: str) -> list[str]:
        value = entry.get(key)
        values = value if isinstance(value, list) and value else [value]
        return [text(key, each).lower() for each in values]

    patterns = {key: words(key) for key in _PATTERN_KEYS if key in entry or key == "requirement"}
    statuses = words("status")
    for status in statuses:
        if status not in _STATUSES:
            refuse("status", _unknown("status", status, _STATUSES))
    if "pass" in statuses and len(statuses) > 1:
        refuse("status", "to accept a pass as well, set intermittent = true")
    try:
        versions = SpecifierSet(text("torch", entry["torch"]) if "torch" in entry else "")
    except InvalidSpecifier:
        wanted = "a version range such as '>=2.6,<2.14'"
        refuse("torch", f"torch must be {wanted}, not {entry['torch']!r}")
    intermittent = entry.get("intermittent", False)
    if not isinstance(intermittent, bool):
        refuse("intermittent", "intermittent must be true or false, without quotes")
    emulated = entry.get("emulated", False)
    emulated = emulated if isinstance(emulated, list) and emulated else [emulated]
    if not all(isinstance(each, bool) for each in emulated):
        refuse("emulated", "emulated must be true, false or [true, false], without quotes")
    reason = text("reason", entry.get("reason"))
    accepted = tuple(dict.fromkeys([*statuses, *["pass"] * intermittent]))
    return Expectation(locate, patterns, versions, accepted, reason, emulated)


def matches(value: str, pattern: str) -> bool:
    # A case's name may hold brackets, which a pattern would read as a set of characters.
    return value.lower() == pattern or fnmatch.fnmatchcase(value.lower(), pattern)


def _unknown(kind: str, name: str, valid: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    return f"unknown {kind} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else "")
