"""Turns result files into one self-contained HTML page, or into its first chart alone."""

import argparse
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import geometric_mean

from . import charts
from .files import save_text
from .results import BadInput, Result, Run, duration, grouped, percent, read_runs, run_tool, times

LEAST_SPAN = 2  # of the sizes in a chart with lines, as a factor
BAR_REACH = 4  # a bar is full at this ratio, or at its inverse


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML. A column that is empty throughout is left out."""
    rows = list(rows)
    columns = [i for i in range(len(headings)) if any(row[i] for row in rows)]
    head = "".join(f"<th>{headings[i]}</th>" for i in columns)
    body = "".join(f"<tr>{''.join(f'<td>{row[i]}</td>' for i in columns)}</tr>\n" for row in rows)
    return f'<div class="scrolls"><table><tr>{head}</tr>\n{body}</table></div>'


def ratio(lead: float) -> str:
    return f'<span class="{"loss" if lead < 1 else "win"}">{times(lead)}</span>'


def ratio_with_bar(lead: float) -> str:
    """A loss reaches as far to the left as the same gain does to the right."""
    length = 50 * min(abs(math.log(lead, BAR_REACH)), 1)
    side, start = ("loss", 50 - length) if lead < 1 else ("win", 50)
    bar = f'<i class="{side}" style="left:{start:.1f}%;width:{length:.1f}%"></i>'
    return f'{ratio(lead)}<span class="bar">{bar}</span>'


def title_of(group: str, level: str) -> str:
    return f"{escape(group)} <small>{escape(level)}</small>"


def group_table(results: Sequence[Result]) -> str:
    rows = []
    for group, members in grouped(results, lambda r: r.group).items():
        for level, cases in grouped(members, lambda r: r.level).items():
            leads, shares = [r.lead for r in cases if r.lead], [r.share for r in cases if r.share]
            losses = sum(lead < 1 for lead in leads)
            rows.append(
                [
                    title_of(group, level),
                    ratio_with_bar(geometric_mean(leads)) if leads else "",
                    ratio(min(leads)) if leads else "",
                    f'<span class="loss">{losses} of {len(leads)}</span>' if losses else "",
                    percent(geometric_mean(shares)) if shares else "",
                    str(len(cases)),
                ]
            )
    return table(["Group", "Against the fastest peer", "Worst", "Slower", "Of the ceiling", "Cases"], rows)


def case_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    rows = (
        [
            title_of(r.case, r.level).replace(",", ",<wbr>"),
            duration(r.ns),
            *(ratio_with_bar(r.peers[peer] / r.ns) if peer in r.peers else "" for peer in peers),
            percent(r.share) if r.share else "",
        ]
        for r in sorted(results, key=lambda r: r.lead or math.inf)
    )
    return table(["Case", "Time", *(f"Against {escape(peer)}" for peer in peers), "Of the ceiling"], rows)


def span_of(results: Iterable[Result]) -> tuple[float, float]:
    sizes = [charts.size_of(result)[1] for result in results]
    return min(sizes), max(sizes)


def panels(results: Sequence[Result]) -> Iterator[tuple[str, list[Result], bool]]:
    """A title, its cases, and whether a line may join them. Each group gets a panel, or one for each level if
    the size of a call does not tell where its data lives. Groups of about one size share the last."""
    for alike in grouped(results, lambda r: charts.size_of(r)[0]).values():
        rest = []
        for group, members in grouped(alike, lambda r: r.group).items():
            levels = grouped(members, lambda r: r.level)
            spans = sorted(map(span_of, levels.values()))
            overlap = any(after[0] <= before[1] for before, after in itertools.pairwise(spans))
            for level, cases in (levels if overlap else {"": members}).items():
                least, most = span_of(cases)
                if most > LEAST_SPAN * least:
                    yield title_of(group, level), cases, True
                else:
                    rest += cases
        if rest:
            groups = list(dict.fromkeys(r.group for r in rest))
            more = f"and {len(groups) - 2} more" if len(groups) > 2 else ""
            yield title_of("; ".join(groups[:2]), more), rest, False


def family_in_run(setup: str, results: Sequence[Result]) -> Iterator[str]:
    peers = list(dict.fromkeys(peer for r in results for peer in r.peers))
    colours = dict(zip(peers, itertools.cycle(charts.PEER_COLOURS)))
    keys = [("kern", charts.WIN, "solid"), *((peer, colour, "solid") for peer, colour in colours.items())]
    keys += [("ceiling", charts.GREY, "dashed")] * any(r.ceiling_ns for r in results)
    yield f'<h3>{escape(setup)}</h3><p class="legend">'
    for name, colour, style in keys:
        yield f'<span><i style="border-top:3px {style} {colour}"></i>{escape(name)}</span>'
    yield '</p><div class="panels">'
    for title, cases, joined in panels(results):
        yield f"<figure><figcaption>{title}</figcaption>{charts.rate_chart(cases, colours, joined)}</figure>"
    yield f"</div>{group_table(results)}"
    order = ", the worst against a peer first" if any(r.lead for r in results) else ""
    yield f"<details><summary>Every case{order}</summary>{case_table(results, peers)}</details>"


def machine(run: Run) -> Iterator[str]:
    setup = run.setup
    facts = [("CPU", setup.cpu), ("GPU", setup.gpu), ("kern", setup.kern), *sorted(run.peer_versions)]
    facts += [("Cases", str(len(run.results))), ("Files", ", ".join(Path(f).name for f in run.files))]
    yield f"<h2>{escape(str(setup))}</h2>"
    if setup.smoke:
        yield '<p class="loss">This is a smoke run: its times mean nothing.</p>'
    yield f"<dl>{''.join(f'<dt>{escape(k)}</dt><dd>{escape(v)}</dd>' for k, v in facts if v)}</dl>"
    overview = filter(None, [charts.lead_chart(run, str(setup)), charts.share_chart(run)])
    yield f'<div class="overview">{"".join(f"<figure>{svg}</figure>" for svg in overview)}</div>'


def page(runs: Sequence[Run]) -> Iterator[str]:
    families = list(dict.fromkeys(r.family for run in runs for r in run.results))
    colours = f"--win:{charts.WIN};--loss:{charts.LOSS};--ink:{charts.INK};--grey:{charts.GREY}"
    yield f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>kern benchmarks</title>
<style>:root{{{colours};--grid:{charts.GRID}}}\n{Path(__file__).with_name("page.css").read_text()}</style>
</head><body><h1>kern benchmarks</h1>
<p>A ratio is kern's speed over a peer's: <span class="win">above 1x kern is faster</span>, and
<span class="loss">below 1x it is slower</span>. Means are geometric. A case that was run more than once shows
its median. On a shared machine a single case can move by 30% or more between runs.</p><nav>"""
    yield from (f'<a href="#family-{i}">{escape(family)}</a>' for i, family in enumerate(families))
    yield "</nav>"
    for run in runs:
        yield from machine(run)
    for i, family in enumerate(families):
        yield f'<h2 id="family-{i}">{escape(family)}</h2>'
        for run in runs:
            if results := [r for r in run.results if r.family == family]:
                yield from family_in_run(str(run.setup), results)
    yield "</body></html>\n"


def lone_chart(runs: Sequence[Run], machine_name: str | None) -> str:
    if len(runs) > 1:
        raise BadInput(f"a chart shows one setup, not {' and '.join(repr(str(r.setup)) for r in runs)}")
    svg = charts.lead_chart(runs[0], machine_name or str(runs[0].setup))
    if not svg:
        raise BadInput("no case has a peer; `make bench PEERS=1` adds them")
    return svg.strip() + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-report", description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE", help="from kern-bench --json")
    parser.add_argument(
        "--output", type=Path, required=True, help="the page, or the chart if it ends in .svg"
    )
    parser.add_argument("--machine", help="how the lone chart names the machine")
    options = parser.parse_args()
    runs = read_runs(options.files)
    if options.output.exists() and (
        options.output.suffix == ".json" or any(map(options.output.samefile, options.files))
    ):
        raise BadInput(f"{options.output} holds results, which would be lost; name another --output")
    text = lone_chart(runs, options.machine) if options.output.suffix == ".svg" else "\n".join(page(runs))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    save_text(options.output, text)
    print(f"Wrote {options.output}")
    return 0


if __name__ == "__main__":
    run_tool("bench-report", main)
