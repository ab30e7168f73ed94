"""Where things stand in an expectations file. No TOML parser tells."""

from __future__ import annotations

import re

_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\'|#[^\n]*', re.DOTALL
)
_HEADER = re.compile(r"""\s*\[\[\s*["']?deviation["']?\s*\]\]""", re.IGNORECASE)


class Lines:
    """Of text that is valid TOML. Lines count from 0."""

    def __init__(self, text: str) -> None:
        self._lines = _STRING_OR_COMMENT.sub(_blank_if_long, text).split("\n")
        bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
        self._inline = [at for at, line in enumerate(bare) for _ in range(line.count("{"))]
        self.headers = [at for at, line in enumerate(self._lines) if _HEADER.match(line)]

    def of_key(self, entry: int | None, key: str) -> int:
        """The last line that sets the key, or else the entry's first. None is the file's top."""
        bounds = [0, *self.headers, len(self._lines)]
        if entry is not None and entry >= len(self.headers) and entry < len(self._inline):
            return self._inline[entry]  # As in deviation = [{...}], where each takes one line.
        if entry is None or entry >= len(self.headers):
            start, end = 0, bounds[1]
        else:
            start, end = bounds[entry + 1 : entry + 3]
        name = rf"""["']?{re.escape(key)}["']?\s*"""
        setting = re.compile(rf"\s*{name}[=.]", re.IGNORECASE)
        table = re.compile(rf"\s*\[+\s*([\w.]*\.)?{name}[].]", re.IGNORECASE)
        found = [at for at in range(start, end) if setting.match(self._lines[at])]
        tables = (at for at in range(start, len(self._lines)) if table.match(self._lines[at]))
        return found[-1] if found else next(tables, start)


def comments(text: str) -> list[str]:
    return [found for found in _STRING_OR_COMMENT.findall(text) if found.startswith("#")]


def _blank_if_long(match: re.Match[str]) -> str:
    """A string of several lines may hold what looks like a key or a header."""
    return f'"{chr(10) * match[0].count(chr(10))}"' if "\n" in match[0] else match[0]
