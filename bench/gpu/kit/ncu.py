"""Runs a worker under Nsight Compute, and reads the counters of kern's kernels from its report."""

import csv
from collections import deque
from pathlib import Path
from typing import Any

from kit.names import DELAY_KERNEL, short_name
from kit.processes import find_tool
from kit.run import Run
from kit.workers import Task, run_worker

LEAST_SHARE = 0.1  # of a call's time, for a kernel to be shown in the summary

STALLS = (
    "long_scoreboard",
    "short_scoreboard",
    "barrier",
    "lg_throttle",
    "mio_throttle",
    "math_pipe_throttle",
    "wait",
    "not_selected",
    "no_instruction",
    "branch_resolving",
    "membar",
    "drain",
)
METRICS = {
    "gpu__time_duration.sum": "ns",
    "dram__bytes_read.sum": "dram_read_bytes",
    "dram__bytes_write.sum": "dram_written_bytes",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "dram_percent",
    "smsp__inst_executed.sum": "warp_instructions",
    "launch__registers_per_thread": "registers",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy_percent",
    "smsp__issue_active.avg.pct_of_peak_sustained_active": "issue_percent",
} | {f"smsp__average_warps_issue_stalled_{stall}_per_issue_active.ratio": stall for stall in STALLS}

HEADING = (
    "ncu: us, MB of DRAM traffic, % of DRAM's peak, registers, % occupancy, % issue slots, "
    "warp instructions for each lookup and each counted byte, top stalls"
)

Kernel = dict[str, Any]


def read_kernels(report: Path) -> list[Kernel]:
    """ncu's raw page, among its remarks, has a line of names, a line of units, and a line for each launch."""
    lines = report.read_text(errors="replace").splitlines() if report.exists() else []
    kernels = []
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        values = {key: (row.get(metric) or "").replace(",", "") for metric, key in METRICS.items()}
        if row.get("Kernel Name"):
            numbers = {key: float(value) for key, value in values.items() if value[:1].isdigit()}
            kernels.append({"name": row["Kernel Name"], **numbers})
    return kernels


def read_calls(report: Path) -> list[list[Kernel]]:
    """The kernels that follow each delay."""
    calls: list[list[Kernel]] = []
    for kernel in read_kernels(report):
        if DELAY_KERNEL in kernel["name"]:
            calls.append([])
        elif calls:
            calls[-1].append(kernel)
    return calls


def lines_of(entry: dict[str, Any]) -> list[str]:
    if entry["failure"]:
        return []
    lines, total_ns = [], sum(kernel["ns"] for kernel in entry["kernels"])
    for k in (kernel for kernel in entry["kernels"] if kernel["ns"] >= LEAST_SHARE * total_ns):
        dram_bytes = k["dram_read_bytes"] + k["dram_written_bytes"]
        per_lookup = f"{k['warp_instructions'] / entry['lookups']:.1f}" if entry["lookups"] else "-"
        stalled = sum(k[stall] for stall in STALLS) or 1
        stalls = (f"{s} {k[s] / stalled:.0%}" for s in sorted(STALLS, key=lambda s: -k[s])[:2])
        lines.append(
            f"{entry['name']:<24} {short_name(k['name'])[:12]:<12} {k['ns'] / 1e3:6.1f} "
            f"{dram_bytes / 1e6:5.0f} {k['dram_percent']:3.0f} {k['registers']:3.0f} "
            f"{k['occupancy_percent']:3.0f} {k['issue_percent']:3.0f} {per_lookup:>5} "
            f"{k['warp_instructions'] / entry['bytes']:5.2f} {', '.join(stalls)}"
        )
    return lines


def add_counters(run: Run, entries: list[dict[str, Any]], report: Path) -> None:
    """Completes the verdicts on one worker's cases, since ncu reports only when the worker has ended."""
    exposed = [entry for entry in entries if not entry["failure"]]
    calls = read_calls(report)
    for number, entry in enumerate(exposed):
        if len(calls) != len(exposed):
            reason = (
                "ncu was cut off"
                if run.is_cut_off
                else f"ncu reported on {len(calls)} of {len(exposed)} calls"
            )
            run.amend(entry, f"{reason}; see {report.name}")
        elif not calls[number]:
            run.amend(entry, "ncu saw no kernel of kern's")
        else:
            missing = [name for name in METRICS.values() if any(name not in k for k in calls[number])]
            run.amend(entry, f"ncu gave no {missing[0]}" if missing else None, kernels=calls[number])
        for line in lines_of(entry):
            run.say(f"[{run.elapsed:3.0f} s] {line}")


def count(run: Run, names: list[str], package: Path) -> None:
    ncu, tasks = find_tool("ncu"), deque(Task("ncu", name) for name in names)
    if not ncu:
        if tasks:
            run.judge("ncu", "all", "ncu is neither on the PATH nor in $CUDA_HOME/bin")
        return

    def show(entry: dict[str, Any]) -> None:
        run.say(f"[{run.elapsed:3.0f} s] ncu has run {entry['name']}")

    while tasks and not run.is_cut_off:
        first = len(run.entries)
        report = run.folder / f"ncu-{len(run.entries_of('ncu')) + 1}.csv"
        options = [
            *("--clock-control", "none", "--profile-from-start", "off"),
            *("--kernel-name-base", "mangled", "--kernel-name", f"regex:kerni|{DELAY_KERNEL}"),
            *("--metrics", ",".join(METRICS)),
            *("--csv", "--page", "raw", "--print-units", "base", "--log-file", str(report)),
        ]
        run_worker(run, tasks, package, show, wrapper=[ncu, *options])
        add_counters(run, run.entries[first:], report)
    for task in tasks:
        run.judge(*task, "cut off before it started")
