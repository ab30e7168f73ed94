"""Bringing an expectations file in line with a report, and keeping what the report cannot see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from c10d_cts.reports.escaping import one_line
from c10d_cts.reports.expectations import editing, model
from c10d_cts.reports.expectations.model import Expectation, ExpectationsError, deciding, matches
from c10d_cts.reports.expectations.patterns import PATTERN_FIELDS, Patterns, Point, fold
from c10d_cts.reports.grouping import group
from c10d_cts.reports.model import Report, Result, first_line

_UNEXPLAINED = "Not yet explained"
_TAKEN_BACK = "It passes, though an earlier entry says otherwise."
_REASON_LENGTH = 160


class Update:
    def __init__(
        self, report: Report, shipped: Mapping[str, Sequence[Expectation]], this_torch: bool
    ) -> None:
        """`shipped` has each backend's own entries, which come before the file's."""
        self._report = report
        self._shipped = shipped
        self._this_torch = this_torch
        self._series = ".".join(map(str, Version(report.torch).release[:2])) + ".*"
        self._seen = {
            _point(result): result
            for result in report.results
            if result.claimed and result.status not in ("not_run", "error")
        }
        owed = (
            Point(name, **setup.column._asdict(), case=case)
            for setup in report.setups
            for name, cases in setup.cases.items()
            for case in cases
        )
        self._everything = dict.fromkeys([*map(_point, report.results), *owed])
        self._usual_backend = ""
        self._dated: set[Point] = set()
        """Their new entries hold for this torch alone."""
        self.done: Counter[str] = Counter()
        """How many entries were added, changed and removed."""

    def of(self, text: str | None, path: Path) -> str:
        """The file's new text, from its old one if there is a file. Raises ExpectationsError."""
        if text is None:
            text = editing.new_top({point.backend for point in self._seen})
        entries = model.parse(text, path)
        if self._report.spec:
            model.check_names(entries, "requirement", [c.id for c in self._report.spec])
        top, blocks = editing.split(text)
        if len(blocks) != len(entries):
            raise ExpectationsError(f"{path}: to update it, write each entry under [[deviation]]")
        self._usual_backend = editing.backend_of(top)
        wrong = group(self._mismatches(entries), lambda point: id(self._decider(entries, point)))
        revised = [
            self._revised(block, entries, at, wrong[id(entry)]) if id(entry) in wrong else block
            for at, (block, entry) in enumerate(zip(blocks, entries, strict=True))
        ]
        new = top + "".join(revised)
        for block in self._additions(model.parse(new, path), next(iter(blocks), "")):
            new = editing.appended(new, block)
        return f"{new.rstrip()}\n" if self.done else text

    def _decider(self, entries: Sequence[Expectation], point: Point) -> Expectation | None:
        shipped = self._shipped.get(point.backend, ())
        return deciding([*shipped, *entries], point, self._report.torch)

    def _mismatches(self, entries: Sequence[Expectation]) -> list[Point]:
        return [
            point
            for point, result in self._seen.items()
            if not _accepts(self._decider(entries, point), result.status)
        ]

    def _revised(
        self, block: str, entries: Sequence[Expectation], at: int, wrong: Sequence[Point]
    ) -> str:
        """An entry that is wrong about these cases. What it stays wrong about gets a later one."""
        entry = entries[at]
        scope = [point for point in self._everything if entry.covers(point, self._report.torch)]
        own = [point for point in scope if self._decider(entries, point) is entry]
        reaches_further = self._reaches_further(entry)
        if entry.torch != SpecifierSet(f"=={self._series}") and (entry.torch or self._this_torch):
            self._dated.update(wrong)
            if reaches_further or len(wrong) < len(own):
                return block
            self.done["changed"] += 1
            others = ",".join([*sorted(map(str, entry.torch), reverse=True), f"!={self._series}"])
            return editing.edited(block, {"torch": others})
        if reaches_further:
            return block
        statuses = {point: self._seen[point].status for point in wrong}
        needed = [
            point
            for point in own
            if point not in statuses
            or not _accepts(self._decider(entries[:at], point), statuses[point])
        ]
        usual, *rarer = entry.statuses
        if needed and rarer:  # One run cannot tell which of its cases still vary.
            return block
        return self._rewritten(block, entry, group(needed, lambda p: statuses.get(p, usual)))

    def _reaches_further(self, entry: Expectation) -> bool:
        """Whether it may speak of cases that the report does not list."""
        listed = {point.requirement for point in self._everything}
        unlisted = [c.id for c in self._report.spec if c.id not in listed and c.level != "trait"]
        names = entry.patterns["requirement"]
        if len(set(entry.emulated)) > 1:
            return True
        return any(matches(name, pattern) for name in unlisted for pattern in names) or not all(
            any(matches(getattr(point, field), pattern) for point in self._everything)
            for field in ("backend", "variant", "device")
            for pattern in entry.patterns.get(field, ())
        )

    def _rewritten(self, block: str, entry: Expectation, kept: Mapping[str, list[Point]]) -> str:
        pieces = [
            {**self._values(patterns), "status": status}
            for status in sorted(kept, key=lambda status: status not in entry.statuses)
            for patterns in fold(kept[status], self._everything)
        ]
        if not pieces:
            self.done["removed"] += 1
            return editing.removed(block, entry.patterns["requirement"])
        self.done.update(["changed", *["added"] * (len(pieces) - 1)])
        text = editing.edited(block, pieces[0])
        for piece in pieces[1:]:
            scope = {"emulated": True in entry.emulated or None, "torch": str(entry.torch) or None}
            values = {**piece, **scope, "reason": entry.reason}
            text = editing.appended(text, editing.new_block(block, values))
        return f"{text.rstrip()}\n\n"

    def _additions(self, entries: Sequence[Expectation], like: str) -> list[str]:
        def kind(point: Point) -> tuple[str, str, bool, bool]:
            result = self._seen[point]
            earlier = self._decider(entries, point)
            reason = result.reason if result.expected else ""
            dated = self._this_torch or point in self._dated or bool(earlier and earlier.torch)
            reason = _TAKEN_BACK if result.status == "pass" else reason
            return result.status, reason, dated, result.emulated

        blocks = []
        by_kind = group(self._mismatches(entries), kind)
        for (status, reason, dated, emulated), points in by_kind.items():
            for patterns in fold(points, self._everything):
                said = {
                    point.requirement: one_line(
                        first_line(model.own_detail(self._seen[point]), _REASON_LENGTH)
                    )
                    for point in reversed(points)
                    if point.requirement in patterns["requirement"] and not reason
                }
                words = set(said.values())
                guess = f"{_UNEXPLAINED}: {max(words)}" if len(words) == 1 and max(words) else ""
                values = {
                    **self._values(patterns),
                    "emulated": emulated or None,
                    "torch": f"=={self._series}" if dated else None,
                    "status": status,
                    "reason": reason or guess or f"{_UNEXPLAINED}.",
                }
                blocks.append(editing.new_block(like, values, {} if guess else said))
        self.done.update(["added"] * len(blocks))
        return blocks

    def _values(self, patterns: Patterns) -> dict[str, list[str] | None]:
        values = {field: patterns.get(field) for field in PATTERN_FIELDS}
        usual = [name.lower() for name in patterns["backend"]] == [self._usual_backend]
        return {**values, "backend": None} if usual else values


def _point(result: Result) -> Point:
    return Point(result.requirement, **result.column._asdict(), case=result.case)


def _accepts(entry: Expectation | None, status: str) -> bool:
    return status in (entry.statuses if entry else ("pass",))
