#!/usr/bin/env python3
"""Fails if a link in the manual, or a mention of one of its pages in the source, leads nowhere."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\((?!https?://)([^)#\s]*)(?:#([^)\s]*))?\)")
MENTION = r"\bdocs/[a-z_-]+\.md"


def prose_of(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings. A repeated heading gets a number."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def broken_links(page: Path) -> Iterator[str]:
    for path, anchor in LOCAL_LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists():
            yield f"{page}: there is no {path}"
        elif anchor and anchor not in anchors_of(target):
            yield f"{page}: {target.name} has no heading #{anchor}"


def broken_mentions() -> Iterator[str]:
    found = subprocess.check_output(["git", "grep", "-I", "-o", "-P", MENTION], text=True)
    for source, _, page in (line.partition(":") for line in found.splitlines()):
        if not Path(page).exists():
            yield f"{source}: there is no {page}"


pages = [*Path().glob("*.md"), *Path("docs").glob("*.md")]
faults = [*(fault for page in sorted(pages) for fault in broken_links(page)), *broken_mentions()]
sys.exit("\n".join(faults) or None)
