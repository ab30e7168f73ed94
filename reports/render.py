"""The report's four files, and its closing table. A backend's text stays text in each."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import jinja2

from c10d_cts.reports import plots, tally, timing_tables
from c10d_cts.reports.model import Report, Result

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~#@!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def write(report: Report, folder: Path) -> None:
    pages = {
        "report.json": report.to_text() + "\n",
        "junit.xml": junit(report),
        "summary.md": _fill("summary.md.jinja", report),
        "index.html": _fill("index.html.jinja", report),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in pages.items():
        # A failed write must not destroy the last good report.
        draft = folder / f".{name}.{os.getpid()}"
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def terminal(report: Report, width: int) -> list[str]:
    """Area by backend, in as many blocks as the width needs."""
    lines: list[str] = []
    first, *rest = [_padded(cells) for cells in zip(*tally.area_table(report), strict=True)] or [[]]
    while rest:
        block = [first, rest.pop(0)]
        while rest and sum(len(column[0]) + 2 for column in [*block, rest[0]]) <= width:
            block.append(rest.pop(0))
        lines += ["  ".join(row).rstrip() for row in zip(*block, strict=True)] + [""]
    _, absent = tally.columns(report)
    lines += map(_printable, timing_tables.terminal(report))
    return lines + [f"not run: {column.label}: {why}" for column, why in absent.items()]


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="c10d-cts")
    for column, results in tally.group(report.results, lambda result: result.column).items():
        suite = ElementTree.SubElement(root, "testsuite", name=_printable(column.label))
        for result in results:
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=_printable(".".join([*column, result.area])),
                name=_printable(f"{result.requirement}[{result.case}]"),
                time=f"{result.seconds:.3f}",
            )
            if tag := _junit_tag(result):
                summary = result.reason if result.expected and result.reason else result.detail
                message = _printable(f"{result.status}: {_first_line(summary)}")
                child = ElementTree.SubElement(case, tag, type=result.status, message=message)
                child.text = _printable(result.detail)
        tags = [_junit_tag(result) for result in results]
        suite.set("tests", str(len(results)))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(name, str(tags.count(tag)))
        suite.set("time", f"{sum(result.seconds for result in results):.3f}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def markdown_text(value: object) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))


def _junit_tag(result: Result) -> str:
    if not result.expected:
        return "error" if result.status == "error" else "failure"
    return "" if result.status == "pass" else "skipped"


def _fill(template: str, report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        finalize=markdown_text if ".md" in template else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["first_line"] = _first_line
    environment.globals.update(plots=plots, timing_tables=timing_tables)
    ran, absent = tally.columns(report)
    cells = tally.group(report.results, lambda result: (result.requirement, result.column))
    page = environment.get_template(template).render(
        report=report, tally=tally, ran=ran, absent=absent, cells=cells
    )
    return _printable(page)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _padded(cells: Sequence[str]) -> list[str]:
    return [cell.ljust(max(map(len, cells))) for cell in cells]


def _printable(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)
