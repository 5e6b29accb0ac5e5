"""Every relative link in the project's Markdown leads to a file, and to a heading in it."""

import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@functools.cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _anchors(page):
    """As GitHub makes them of the headings."""
    tokens = _tokens(page)
    headings = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def _links(page):
    """The relative ones, each with the file and the anchor that it names."""
    for token in _tokens(page):
        for child in token.children or ():
            link = child.attrGet("href") or child.attrGet("src")
            if link and not (parts := urlsplit(link)).scheme:
                target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
                yield link, target, unquote(parts.fragment)


def _broken(page):
    return [
        link
        for link, target, anchor in _links(page)
        if not target.exists() or (anchor and anchor not in _anchors(target))
    ]


def test_every_link_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
    assert {str(page.relative_to(ROOT)): links for page in pages if (links := _broken(page))} == {}


def test_the_readme_leads_to_every_page():
    linked = {target for _, target, _ in _links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The run's `log`\n\n[a](#the-runs-log) [b](a.md#log) ![c](b.png) `[d](e)`")
    assert _broken(page) == ["a.md#log", "b.png"]
