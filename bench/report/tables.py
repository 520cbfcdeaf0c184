"""The kinds of Markdown table that the manual has. Each gets columns for every configuration that was run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import geometric_mean

from .results import BadInput, Result, Run, duration, grouped, percent, times

LOSS = 0.95  # A case below this ratio counts as slower.
TIERS = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON"}

# Each library's names among a case's peers. Where a case has several of one library, the fastest counts.
LIBRARIES = {
    "FBGEMM": ("fbgemm", "fbgemm_64", "fbgemm_gpu"),
    "PyTorch": ("pytorch", "pytorch_dynamic", "pytorch_static", "torch"),
    "oneDNN": ("onednn",),
    "OpenBLAS": ("openblas",),
    "ONNX Runtime": ("onnxruntime",),
    "NumPy": ("numpy",),
    "scikit-learn": ("sklearn",),
    "kern in two passes": ("two_passes",),
}

Selector = Callable[[Result], bool]


def cases(**patterns: str) -> Selector:
    """Selects the results whose fields match shell patterns. A `|` separates alternatives."""
    return lambda result: all(
        any(fnmatchcase(getattr(result, field), pattern) for pattern in alternatives.split("|"))
        for field, alternatives in patterns.items()
    )


def lead_over(library: str, result: Result) -> float | None:
    """kern's speed over the library's, or None if the library does not have the case."""
    found = [ns for name, ns in result.peers.items() if name in LIBRARIES[library]]
    return min(found) / result.ns if found else None


def leads_over(library: str, results: Iterable[Result]) -> list[float]:
    return [lead for result in results if (lead := lead_over(library, result))]


def mean_of(values: Sequence[float], show: Callable[[float], str]) -> str:
    return show(geometric_mean(values)) if values else ""


def title_of(run: Run) -> str:
    tier = TIERS.get(run.setup.isa, run.setup.isa)
    return tier if run.setup.threads == 1 else f"{tier}, {run.setup.threads} threads"


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


# ---- Ratios to a peer ----


@dataclass(frozen=True)
class Row:
    label: str
    selects: Selector
    peer: str | None = "FBGEMM"  # None is for a table of times.

    def results_in(self, run: Run) -> list[Result]:
        """The cases that the row's figures cover: those that it selects and that its peer has."""
        return [r for r in run.results if self.selects(r) and (not self.peer or lead_over(self.peer, r))]


@dataclass(frozen=True)
class Column:
    """A figure for the cases of a row. The heading may name the configuration with {}."""

    heading: str
    figure: Callable[[Row, list[Result]], str]
    one_thread_only: bool = False


RATIO = Column("{}", lambda row, results: mean_of(leads_over(row.peer or "", results), times))
TIME = Column("Time, {}", lambda _, results: mean_of([r.ns for r in results], duration))
CEILING = Column(
    "Share of ceiling",
    lambda _, results: mean_of([r.share for r in results if r.share], percent),
    one_thread_only=True,
)
RATE = Column(
    "GOP/s",
    lambda _, results: mean_of([r.operations / r.ns for r in results if r.operations], "{:.0f}".format),
    one_thread_only=True,
)


def figure_table(subject: str, rows: Sequence[Row], columns: Sequence[Column], runs: Sequence[Run]) -> str:
    """A row whose peer was absent from every run is left out. A row that selects no case is a fault."""
    for row in rows:
        if not any(row.selects(result) for run in runs for result in run.results):
            raise BadInput(f"no case belongs to the row '{row.label}'; was every case run, or one renamed?")
    shown = [(run, c) for run in runs for c in columns if run.setup.threads == 1 or not c.one_thread_only]
    names_peers = any(row.peer for row in rows)
    lines = []
    for row in rows:
        if count := max(len(row.results_in(run)) for run in runs):
            figures = [column.figure(row, row.results_in(run)) for run, column in shown]
            lines.append([row.label, *[row.peer or ""] * names_peers, str(count), *figures])
    headings = [column.heading.format(title_of(run)) for run, column in shown]
    return markdown([subject, *["Against"] * names_peers, "Cases", *headings], lines)


# ---- Where a peer is faster ----


def library_of(peer: str) -> str:
    return next((library for library, names in LIBRARIES.items() if peer in names), peer)


def slower(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.lead and result.lead < LOSS]


def loss_table(runs: Sequence[Run]) -> str:
    """A row for each group and level at which, in any run, some case is slower than its fastest peer."""
    groups_of_runs = [
        grouped((r for r in run.results if r.lead), lambda r: (r.family, r.group, r.level)) for run in runs
    ]
    lines = []
    for key in sorted({key for groups in groups_of_runs for key in groups}):
        losses_of_runs = [slower(groups.get(key, [])) for groups in groups_of_runs]
        if not any(losses_of_runs):
            continue
        family, group, level = key
        winners = {min(r.rivals, key=r.rivals.__getitem__) for losses in losses_of_runs for r in losses}
        line = [f"`{family}`", group, level, ", ".join(sorted(set(map(library_of, winners))))]
        for groups, losses in zip(groups_of_runs, losses_of_runs, strict=True):
            leads = [r.lead for r in losses if r.lead]
            line += [f"{len(losses)} of {len(groups[key])}", times(min(leads))] if losses else ["", ""]
        lines.append(line)
    headings = [heading for run in runs for heading in (f"Slower, {title_of(run)}", "Worst")]
    return markdown(["Family", "Group", "Level", "Faster peer", *headings], lines)
