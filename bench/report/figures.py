"""Fills the marked regions of Markdown pages with tables from the recorded results, or checks that it has."""

import argparse
import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from .files import save_text
from .regions import REGIONS
from .results import BadInput, Run, read_runs, run_tool

START, END = "<!-- generated: ", "<!-- end of generated -->"
REGION = re.compile(f"^{START}(\\S+) -->\n.*?^{END}$", re.DOTALL | re.MULTILINE)


def recorded_runs(folder: Path) -> list[Run]:
    """One thread comes before two, and for each of them AVX-512 before AVX2."""
    runs = read_runs(map(str, sorted(folder.glob("*.json"))))
    if not runs:
        raise BadInput(f"{folder} has no results; `make bench-record` makes them")
    return sorted(runs, key=lambda run: (run.setup.threads, run.setup.isa != "avx512"))


def filled(page: Path, text: str, runs: Sequence[Run]) -> str:
    def fill(region: re.Match[str]) -> str:
        name = region[1]
        if name not in REGIONS:
            raise BadInput(f"{page}: no region is named '{name}'; there are {', '.join(REGIONS)}")
        return f"{START}{name} -->\n\n{REGIONS[name](runs)}\n\n{END}"

    new_text, count = REGION.subn(fill, text)
    if count == 0 or not count == text.count(START) == text.count(END):
        raise BadInput(f"{page} needs a line '{START}NAME -->' and a line '{END}' around each region")
    return new_text


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-figures", description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path, metavar="PAGE")
    parser.add_argument("--folder", type=Path, required=True, help="holds the files of bench-record")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page is stale")
    options = parser.parse_args()
    runs = recorded_runs(options.folder)
    old = {page: page.read_text(encoding="utf-8") for page in options.pages}
    new = {page: filled(page, text, runs) for page, text in old.items()}
    stale = [page for page in old if old[page] != new[page]]
    for page in stale:
        if options.check:
            lines = old[page].splitlines(), new[page].splitlines()
            print(*difflib.unified_diff(*lines, str(page), "generated", n=0, lineterm=""), sep="\n")
            print(f"{page} does not match {options.folder}; `make bench-figures` rewrites its tables")
        else:
            save_text(page, new[page])
            print(f"Wrote {page}")
    return 1 if options.check and stale else 0


if __name__ == "__main__":
    run_tool("bench-figures", main)
