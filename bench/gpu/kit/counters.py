"""Runs workers under a vendor's profiler, and gives each case the counters of its kernels."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kit.names import DELAY_KERNEL
from kit.processes import find_tool, missing_tool
from kit.run import Run
from kit.workers import Task, run_worker

LEAST_SHARE = 0.1  # of a call's time, for a kernel to be shown in the summary
WATCHED_KERNELS = f"kerni|{DELAY_KERNEL}"

Kernel = dict[str, Any]  # its "name", its "ns", and its other counters
Entry = dict[str, Any]


@dataclass(frozen=True)
class Profiler:
    part: str
    program: str
    options: Callable[[Path], list[str]]  # that make the program write its report to that path
    read_calls: Callable[[Path], list[list[Kernel]]]
    counters: Collection[str]  # that every kernel must have
    heading: str
    columns: Callable[[Entry, Kernel], str]


def split_at_delays(kernels: list[Kernel]) -> list[list[Kernel]]:
    """The kernels that follow each delay."""
    stretches: list[list[Kernel]] = []
    for kernel in kernels:
        if DELAY_KERNEL in kernel["name"]:
            stretches.append([])
        elif stretches:
            stretches[-1].append(kernel)
    return stretches


def lines_of(profiler: Profiler, entry: Entry) -> list[str]:
    if entry["failure"]:
        return []
    least_ns = LEAST_SHARE * sum(kernel["ns"] for kernel in entry["kernels"])
    shown = (kernel for kernel in entry["kernels"] if kernel["ns"] >= least_ns)
    return [f"{entry['name']:<24} {profiler.columns(entry, kernel)}" for kernel in shown]


def add_counters(run: Run, profiler: Profiler, entries: list[Entry], report: Path) -> None:
    """Completes the verdicts on one worker's cases, since a profiler reports only once that has ended."""
    exposed = [entry for entry in entries if not entry["failure"]]
    calls, program = profiler.read_calls(report), profiler.program
    for number, entry in enumerate(exposed):
        if len(calls) != len(exposed):
            reason = "was cut off" if run.is_cut_off else f"reported on {len(calls)} of {len(exposed)} calls"
            run.amend(entry, f"{program} {reason}; see {report.name}")
        elif not calls[number]:
            run.amend(entry, f"{program} saw no kernel of kern's")
        else:
            missing = [name for name in profiler.counters if any(name not in k for k in calls[number])]
            run.amend(entry, f"{program} gave no {missing[0]}" if missing else None, kernels=calls[number])
        for line in lines_of(profiler, entry):
            run.say(f"[{run.elapsed:3.0f} s] {line}")


def count(run: Run, profiler: Profiler, names: list[str], package: Path) -> None:
    program, tasks = find_tool(profiler.program), deque(Task(profiler.part, name) for name in names)
    if not program:
        if tasks:
            run.judge(profiler.part, "all", missing_tool(profiler.program))
        return

    def show(entry: Entry) -> None:
        run.say(f"[{run.elapsed:3.0f} s] {profiler.program} has run {entry['name']}")

    while tasks and not run.is_cut_off:
        first = len(run.entries)
        report = run.folder / f"{profiler.part}-{len(run.entries_of(profiler.part)) + 1}.csv"
        run_worker(run, tasks, package, show, wrapper=[program, *profiler.options(report)])
        add_counters(run, profiler, run.entries[first:], report)
    for task in tasks:
        run.judge(*task, "cut off before it started")
