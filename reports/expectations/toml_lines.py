"""The lines on which an expectations file's entries and keys stand.

No TOML parser records positions, and tomlkit moves a mistyped `[[header]]` when it writes a file
back. But each header and each setting is a valid document by itself, so tomllib can tell where
one ends.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class _Statement(NamedTuple):
    line: int
    is_header: bool
    key: str
    """In lower case. Of a dotted key, the first part."""
    value: Any


class Lines:
    """Of text that is valid TOML. Lines count from 0. Nothing is parsed until it is asked for."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")

    @property
    def headers(self) -> list[int]:
        """The line of each `[[deviation]]`."""
        found = (each for each in self._statements if each.is_header and each.key == "deviation")
        return [each.line for each in found if isinstance(each.value, list)]

    def of_key(self, entry: int | None, key: str) -> int:
        """The last line that sets the key, or else the entry's first. None is the file's top."""
        headers = self.headers
        if entry is not None and entry >= len(headers):
            return self._of_inline_entry(entry)
        start = 0 if entry is None else headers[entry]
        own = [each for each in self._statements if entry is None or each.line > start]
        end = next((each.line for each in own if each.is_header), len(self._lines))
        settings = [each.line for each in own if each.line < end and each.key == key]
        tables = (each.line for each in own if each.is_header and key in _names(each))
        return settings[-1] if settings else next(tables, start)

    def _of_inline_entry(self, entry: int) -> int:
        """As in `deviation = [{...}, {...}]`: the line by which the array has that entry."""
        start = self.of_key(None, "deviation")
        for at in range(start, len(self._lines)):
            begun = self._lines[start : at + 1]
            found = _parsed(begun) or _parsed([*begun, "]"]) or {}
            if any(len(entries) > entry for entries in found.values()):
                return at
        return start

    @functools.cached_property
    def _statements(self) -> list[_Statement]:
        statements, start = [], 0
        for end in range(1, len(self._lines) + 1):
            if (found := _parsed(self._lines[start:end])) is not None:
                is_header = self._lines[start].lstrip().startswith("[")
                statements += [_Statement(start, is_header, k.lower(), v) for k, v in found.items()]
                start = end
        return statements


def _parsed(lines: list[str]) -> dict[str, Any] | None:
    try:
        return tomllib.loads("\n".join([*lines, ""]))
    except tomllib.TOMLDecodeError:
        return None


def _names(header: _Statement) -> Iterator[str]:
    """The first two parts, as of `[deviation.extra]`."""
    yield header.key
    if isinstance(header.value, dict):
        yield from map(str.lower, header.value)
