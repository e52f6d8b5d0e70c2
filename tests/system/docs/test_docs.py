"""Every relative link in the Markdown files leads to a file, and to a heading of it if it names one."""

import re
from urllib.parse import unquote, urlsplit

from harness.environment import ROOT

FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
INLINE_CODE = re.compile(r"`[^`]*`")
LINK_TARGET = re.compile(r"\]\(([^)\s]*)[^)]*\)")
HEADING = re.compile(r"^#+ +(.+)", re.MULTILINE)


def prose(page):
    return FENCED_CODE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and numbered where a heading repeats."""
    found = set()
    for heading in HEADING.findall(prose(page)):
        name = re.sub(r"[^\w -]", "", LINK_TARGET.sub("", heading).strip().lower()).replace(" ", "-")
        anchor, repeats = name, 0
        while anchor in found:
            repeats += 1
            anchor = f"{name}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    for link in LINK_TARGET.findall(INLINE_CODE.sub("", prose(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (
            url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)
        ):
            yield link


def test_every_relative_link_resolves():
    pages = [*ROOT.glob("*.md")]
    for folder in ["bench", "deploy", "docs", "erasure", "include", "metadata", "server", "tests", "tools"]:
        pages += (ROOT / folder).rglob("*.md")
    assert ROOT / "docs/glossary.md" in pages
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in sorted(pages) for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# `tarn` doctor, again\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#tarn-doctor-again", "other.md#twice-1", "#here", "https://example.org/x"]
    bad = ["gone.md", "other.md#twice-2", "other.md#comment", "#twice"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n`[code](no.md)`\n" + "".join(f"[two\nlines]({link})\n" for link in good + bad))
    assert list(broken_links(page)) == bad
