"""Editing an expectations file as text, so that all which need not change stays as it was typed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array, Table

from c10d_cts.reports.escaping import one_line
from c10d_cts.reports.expectations import toml_lines
from c10d_cts.reports.expectations.model import FORMAT

_WIDTH = 100

Values = Mapping[str, bool | str | Sequence[str] | None]
"""By key. None takes the key out."""


def split(text: str) -> tuple[str, list[str]]:
    """What precedes the entries, and each entry with the comments that stand right above it."""
    lines = text.removesuffix("\n").split("\n")
    starts = []
    for start in toml_lines.Lines(text).headers:
        while start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        starts.append(start)
    bounds = zip([0, *starts], [*starts, len(lines)], strict=True)
    top, *blocks = ("".join(f"{line}\n" for line in lines[start:end]) for start, end in bounds)
    return top, blocks


def new_top(backends: Collection[str]) -> str:
    only = {"backend": next(iter(backends))} if len(backends) == 1 else {}
    return tomlkit.dumps({"format": FORMAT, **only})


def backend_of(top: str) -> str:
    """Of the entries that name none. Empty if that is not one name."""
    named = {key.lower(): value for key, value in tomlkit.parse(top).items()}.get("backend")
    return named.lower() if isinstance(named, str) else ""


def appended(text: str, block: str) -> str:
    return text + "\n" * (bool(text) and not text.endswith("\n\n")) + block


def new_block(like: str, values: Values, notes: Mapping[str, str] | None = None) -> str:
    """Its header is spelled as that of the block `like`. A note becomes a comment on a value."""
    table = tomlkit.table()
    for key, value in values.items():
        if value is not None:
            table[key] = _item(key, value, notes or {})
    header = next(iter(tomlkit.parse(like)), "deviation")
    return f"[[{header}]]\n{table.as_string()}"


def edited(block: str, values: Values) -> str:
    document = tomlkit.parse(block)
    table: Table = next(iter(document.values()))[0]
    spelled = {key.lower(): key for key in table}
    added = ""
    for key, value in values.items():
        if value is None:
            table.pop(spelled.get(key, key), None)
        elif key not in spelled:
            added += tomlkit.dumps({key: _item(key, value, {})})
        elif isinstance(value, bool):
            table[spelled[key]] = value
        elif isinstance(old := table[spelled[key]], Array) and set(value) <= set(old):
            for at in reversed(range(len(old))):
                if old[at] not in value:
                    del old[at]
        elif old != (item := _item(key, value, {})):
            table[spelled[key]] = item
    lines = tomlkit.dumps(document).split("\n")
    at = toml_lines.Lines("\n".join(lines)).of_key(0, "status")
    text = "\n".join([*lines[:at], added + lines[at], *lines[at + 1 :]])
    kept = _comments(text)
    lost = [comment for comment in _comments(block) if comment not in kept]
    return "".join(f"{comment}\n" for comment in lost) + text


def removed(block: str, requirements: Sequence[str]) -> str:
    """Its comments stay, with a line that says what they were about."""
    if not (comments := _comments(block)):
        return ""
    note = one_line(f"# No longer listed: {', '.join(requirements)}")
    return "".join(f"{line}\n" for line in [*comments, note, ""])


def _comments(text: str) -> list[str]:
    """tomlkit does not show those inside an array. With no strings left, every # begins one."""
    document = tomlkit.parse(text)
    _empty_strings(document)
    return re.findall("#.*", document.as_string())


def _empty_strings(parent: Any) -> None:
    for key, value in list(parent.items() if isinstance(parent, dict) else enumerate(parent)):
        if isinstance(value, str):
            parent[key] = ""
        elif isinstance(value, dict | list):
            _empty_strings(value)


def _item(
    key: str, value: bool | str | Sequence[str], notes: Mapping[str, str]
) -> bool | str | Array:
    if isinstance(value, bool | str):
        return value
    if len(value) == 1:
        return value[0]
    array = tomlkit.array()
    if len(f"{key} = {list(value)}") <= _WIDTH and not any(each in notes for each in value):
        array.extend(value)
        return array
    for each in value:
        array.add_line(each, comment=one_line(notes.get(each, "")) or None)
    array.add_line(indent="")
    return array
