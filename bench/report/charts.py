"""The charts, as SVG. Their text stays text, which the browser sets."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from .results import Result, Run, grouped, percent, times

WIN, LOSS, INK, GREY, GRID = "#0b6bbd", "#d5500a", "#1d2430", "#667080", "#e4e7ec"
PEER_COLOURS = "#c2408f", "#12936a", "#b98600", "#7a52c7", "#7d4a24", "#0fa3b8"

matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "text.parse_math": False,
        "font.sans-serif": ["DejaVu Sans"],
        "font.size": 9,
        "text.color": INK,
        "axes.edgecolor": GREY,
        "axes.labelcolor": GREY,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": GRID,
        "xtick.color": GREY,
        "ytick.color": GREY,
        "xtick.major.size": 0,
        "xtick.major.pad": 6,
        "ytick.major.size": 0,
    }
)
warnings.filterwarnings("ignore", "Glyph .* missing")
chart_numbers = itertools.count()


def to_svg(figure: Figure) -> str:
    """Compact, and with ids that differ from those of any other chart on the page."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": str(next(chart_numbers))}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = text.getvalue()
    svg = re.sub(r"<defs>\s*<style.*?</defs>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(r"<(path|use|text) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)
    return re.sub(r"\s*\n\s*", " ", svg)


# ---- Rate against size ----


@dataclass(frozen=True)
class Measure:
    """What a case's size and rate count."""

    size_label: str
    size_unit: str
    rate_unit: str


OPERATIONS = Measure("operations in a call", "", "OP/s")
BYTES = Measure("bytes read and written", "B", "B/s")
NAMED = Measure("size in the case's name", "", "/s")


def size_of(result: Result) -> tuple[Measure, float]:
    if result.operations:
        return OPERATIONS, result.operations
    if result.bytes:
        return BYTES, result.bytes
    numbers = re.findall(r"(?:^|=|(?<=\d)x)(\d{1,12})", result.case.rpartition("/")[2])
    return NAMED, min(math.prod(max(float(n), 1) for n in numbers), 1e24)


def draw_series(axes: Axes, points: Sequence[tuple[float, float]], colour: str, style: str) -> None:
    """A dot for each size and rate. If `style` has a line, it joins the means of similar sizes."""
    if not points:
        return
    size, alpha = (5, 0.9) if len(points) <= 8 else (3, 0.5)
    axes.plot(*zip(*points, strict=True), "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha)
    least = min(points)[0]
    similar = grouped(sorted(points), lambda point: round(math.log(point[0] / least, 4))).values()
    means = [[geometric_mean(values) for values in zip(*bucket, strict=True)] for bucket in similar]
    axes.plot(*zip(*means, strict=True), color=colour, linestyle=style, linewidth=1.6)


def rate_chart(results: Sequence[Result], peer_colours: Mapping[str, str], joined: bool) -> str:
    """The results must share a measure."""
    measure, sizes = size_of(results[0])[0], [size_of(result)[1] for result in results]
    figure = Figure(figsize=(3.6, 2.4))
    axes = figure.add_axes((0.225, 0.2, 0.725, 0.76))
    series: list[tuple[list[float | None], str, str]] = [([r.ceiling_ns for r in results], GREY, "--")]
    series += [([r.peers.get(peer) for r in results], colour, "-") for peer, colour in peer_colours.items()]
    series += [([r.ns for r in results], WIN, "-")]
    rates = []
    for durations, colour, style in series:
        points = [(size, 1e9 * size / ns) for size, ns in zip(sizes, durations, strict=True) if ns]
        draw_series(axes, points, colour, style if joined else "")
        rates += [rate for _, rate in points]

    axes.set_xscale("log")
    margin = max(1.5, math.sqrt(100 * min(sizes) / max(sizes)))  # so that there is room for two ticks
    axes.set_xlim(min(sizes) / margin, max(sizes) * margin)
    axes.xaxis.set_major_locator(LogLocator(numticks=5))
    axes.xaxis.set_major_formatter(EngFormatter(measure.size_unit))
    axes.set_xlabel(measure.size_label)
    if max(rates) > 100 * min(rates):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=6))
    else:
        axes.set_ylim(0, 1.08 * max(rates))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(EngFormatter(measure.rate_unit))
    axes.minorticks_off()
    axes.grid()
    return to_svg(figure)


# ---- Every case's ratio ----


def draw_ratios(axes: Axes, row: int, ratios: Sequence[float], colours: tuple[str, str]) -> None:
    """A dot for each, scattered about the row, and a bar at their geometric mean."""
    heights = [row + 0.56 * ((0.5 + 0.618 * i) % 1 - 0.5) for i in range(len(ratios))]
    for wins, colour in enumerate(colours):
        # Round-ended strokes of one path take a third of the room that markers do.
        dots = [(x, y) for x, y in zip(ratios, heights, strict=True) if (x >= 1) == wins]
        xs = [end for x, _ in dots for end in (x, x * 1.001, math.nan)]
        ys = [end for _, y in dots for end in (y, y, math.nan)]
        (line,) = axes.plot(xs, ys, color=colour, linewidth=2.8, solid_capstyle="round", snap=False)
        line.get_path().should_simplify = False
    axes.plot([geometric_mean(ratios)] * 2, [row - 0.38, row + 0.38], color=INK, linewidth=1.8)


def ratio_chart(
    title: str,
    notes: Sequence[str],
    rows: Mapping[str, Sequence[float]],
    summaries: Sequence[str],
    colours: tuple[str, str],
) -> tuple[Figure, Axes]:
    """A row of ratios for each name, with its summary at the right, on a logarithmic axis."""
    lines = [line for note in notes for line in textwrap.wrap(note, 74, max_lines=3)]
    width, top, bottom, row_height = 5.3, 0.42 + 0.17 * len(lines), 0.5, 0.27
    height = top + row_height * len(rows) + bottom
    figure = Figure(figsize=(width, height))
    figure.text(0.02, 1 - 0.22 / height, title, fontsize=11, fontweight="bold")
    for i, line in enumerate(lines):
        figure.text(0.02, 1 - (0.42 + 0.17 * i) / height, line, color=GREY)
    figure.text(0.02, 0.08 / height, "A dot is a case, and a bar the geometric mean.", color=GREY)
    axes = figure.add_axes((0.26, bottom / height, 0.425, row_height * len(rows) / height))
    for row, (ratios, summary) in enumerate(zip(rows.values(), summaries, strict=True)):
        draw_ratios(axes, row, ratios, colours)
        axes.text(1.02, row, summary, transform=axes.get_yaxis_transform(), verticalalignment="center")
    names = [name if len(name) <= 17 else name[:16] + "…" for name in rows]
    axes.set_yticks(range(len(rows)), names, color=INK)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    every = [ratio for ratios in rows.values() for ratio in ratios]
    axes.set_xlim(min(*every, 0.5) / 1.2, max(*every, 2) * 1.2)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color=GREY, linewidth=0.9, zorder=1)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure, axes


def by_family(results: Sequence[Result], ratios: Sequence[float | None]) -> dict[str, list[float]]:
    """The best mean comes first."""
    rows: dict[str, list[float]] = {}
    for result, ratio in zip(results, ratios, strict=True):
        if ratio:
            rows.setdefault(result.family, []).append(ratio)
    return dict(sorted(rows.items(), key=lambda row: -geometric_mean(row[1])))


def lead_chart(run: Run, machine: str) -> str | None:
    """kern against the fastest peer of each case, or None if no case has one."""
    rows = by_family(run.results, [r.lead for r in run.results])
    if not rows:
        return None
    peers = ", ".join(dict.fromkeys(peer for r in run.results for peer in r.rivals))
    summaries = [
        f"{times(geometric_mean(leads))}, {sum(lead < 1 for lead in leads)} of {len(leads)} slower"
        for leads in rows.values()
    ]
    notes = [machine, f"Peers: {peers}"]
    figure, axes = ratio_chart("kern's speed against the fastest peer", notes, rows, summaries, (LOSS, WIN))
    axes.axvspan(axes.get_xlim()[0], 1, color=LOSS, alpha=0.08, linewidth=0, zorder=0)
    axes.xaxis.set_major_locator(LogLocator(base=2, numticks=8))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:.3g}x"))
    return to_svg(figure)


def share_chart(run: Run) -> str | None:
    """kern against the ceiling, or None if no case has one."""
    rows = by_family(run.results, [r.share for r in run.results])
    if not rows:
        return None
    summaries = [
        f"{percent(geometric_mean(shares))}, lowest {percent(min(shares))}" for shares in rows.values()
    ]
    notes = [str(run.setup), "The ceiling only moves as many bytes, or issues as many multiply-adds."]
    figure, axes = ratio_chart("kern's share of the ceiling", notes, rows, summaries, (GREY, GREY))
    axes.xaxis.set_major_locator(LogLocator(numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
    return to_svg(figure)
