"""Every relative link and anchor in the Markdown files resolves."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2].resolve()
PAGES = sorted(
    [
        *ROOT.glob("*.md"),
        *(
            page
            for directory in ("benchmarks", "docs", "recipes", "src", "tests", "tools")
            for page in ROOT.glob(f"{directory}/**/*.md")
        ),
    ]
)
CODE_BLOCK = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def read_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = HEADING.findall(read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_links(page):
    """Return the (absolute path, anchor or "") of each relative link in `page`."""
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, anchor in RELATIVE_LINK.findall(read_prose(page))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in read_links(page)
        if not path.exists() or (anchor and anchor not in read_anchors(path))
    ]
    assert broken_links == []


def test_every_docs_page_is_reachable_from_the_readme():
    reached_pages, pending_pages = set(), {ROOT / "README.md"}
    while pending_pages:
        reached_pages.add(page := pending_pages.pop())
        pending_pages |= {path for path, _ in read_links(page) if path in PAGES} - reached_pages
    assert set(ROOT.glob("docs/**/*.md")) <= reached_pages
