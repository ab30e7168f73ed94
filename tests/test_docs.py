"""The docs' relative links, anchors and source paths lead somewhere."""

import re

import pytest
from support import CHECKOUT

PAGES = sorted(
    path for glob in ("*.md", "docs/*.md", "examples/*/*.md") for path in CHECKOUT.glob(glob)
)
# Only a path that starts with one of these is ours. Others name a user's files, or torch's.
FOLDERS = "backends benchmarks conformance docs examples faults fixtures plugin reports tests tools"
SOURCE_PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(FOLDERS.split())}|\.ci|\.github)/[\w./*-]*")
USERS_FILES = {".github/workflows/conformance.yml"}
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
INLINE = re.compile(r"`[^`]+`")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = INLINE.sub("", FENCED.sub("", page.read_text("utf-8")))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def missing_paths(page):
    text = page.read_text("utf-8")
    code = " ".join([*FENCED.findall(text), *INLINE.findall(FENCED.sub("", text))])
    named = {path.rstrip("./") for path in SOURCE_PATH.findall(code)} - USERS_FILES
    return sorted(path for path in named if not any(CHECKOUT.glob(path)))


@each_page
def test_links_and_anchors_exist(page):
    assert broken_links(page) == []


@each_page
def test_source_paths_exist(page):
    assert missing_paths(page) == []


def test_readme_links_to_every_page():
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    assert [
        page.name for page in CHECKOUT.glob("docs/*.md") if f"docs/{page.name}" not in readme
    ] == []


def test_what_is_broken_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `report.json`, in short\n"
        "[a](#reportjson-in-short) [b](page.md#comment) [`c`](gone.md) [d](https://example.org)\n"
        "`plugin/hooks.py`, `plugin/gone.py` and `other/plugin/file.py`\n"
        "```sh\n# comment\npython tools/gone.py\n```\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]
    assert missing_paths(page) == ["plugin/gone.py", "tools/gone.py"]
