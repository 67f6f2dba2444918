"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from processes import ROOT

NOT_OURS = {"target", "node_modules", "venv"}


def pages() -> Iterator[Path]:
    for directory, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if name not in NOT_OURS and not name.startswith(".")]
        yield from (Path(directory, name) for name in files if name.endswith(".md"))


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings. It numbers the repeats."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def resolves(link: str, page: Path) -> bool:
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or (target.suffix == ".md" and url.fragment in anchors(target)))


def broken_links(page: Path) -> list[str]:
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if not resolves(link, page)]


@pytest.mark.parametrize("page", sorted(pages()), ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_resolves(page: Path) -> None:
    assert broken_links(page) == []


def test_the_contents_list_every_page_of_the_manual() -> None:
    docs = ROOT / "docs"
    listed = set(re.findall(r"\]\(([^)#]+)", prose(docs / "README.md")))
    assert {str(page.relative_to(docs)) for page in docs.rglob("*.md")} - listed == {"README.md"}


def test_a_missing_file_or_heading_is_found(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("# It's `here`\n\n```sh\n# comment\n```\n\n[a](#its-here) [b](page.md#comment) [`c`](gone.md)\n")
    assert broken_links(page) == ["page.md#comment", "gone.md"]
