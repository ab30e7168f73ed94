"""Filling the Jinja templates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from c10d_cts.reports.escaping import markdown_text, plural, printable
from c10d_cts.reports.model import first_line

if TYPE_CHECKING:
    import jinja2

TEMPLATES = Path(__file__).with_name("templates")


def fill(template: str, **values: Any) -> str:
    """Every value that a template prints is escaped for its kind of file."""
    return printable(_environment(".md" in template).get_template(template).render(values))


def _environment(is_markdown: bool) -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=not is_markdown,
        finalize=markdown_text if is_markdown else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(first_line=first_line, plural=plural)
    return environment
