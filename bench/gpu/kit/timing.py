"""The command `time`: the headline cases, their stream operations, their counters, and then kern-bench."""

import fnmatch
import json
import os
import subprocess
from functools import partial
from typing import Any

from kit import bundle, counters, ncu, rocprof
from kit.cases import CASES, COUNTED, HEADLINE, TRACED
from kit.names import short_name
from kit.processes import Process, program_variables
from kit.run import Run
from kit.workers import Task, describe_machine, run_tasks

PROFILERS = rocprof.PROFILERS if bundle.IS_HIP else ncu.PROFILERS
PARTS = ("headline", "kernels", *(profiler.part for profiler in PROFILERS), "bench")

HEADING = f"{'case':<25} {'us':>8} {'host':>5} {'copy':>5} {'aim':>4} {'ceiling':>7}  kern's speed against"
LEGEND = (
    "us: the card's time for a call. host: the host's. copy, aim: shares of the copy bandwidth.\n"
    "< marks a miss. * marks a call that waits for the card, whose time includes the host's."
)


def headline_line(entry: dict[str, Any], copy_gb_per_s: float) -> str:
    us, target = entry["kern"]["us"], entry["target"]
    share = entry["bytes"] / us / 1e3 / copy_gb_per_s
    aim = f"{'<' if share < target else ''}{target:.0%}" if target else "-"
    peers = (
        f"{name} {peer['us'] / us:.2f}x{'' if peer['host_was_ahead'] else '*'}"
        for name, peer in entry["peers"].items()
    )
    return (
        f"{entry['name']:<25} {us:8.1f}{' ' if entry['kern']['host_was_ahead'] else '*'}"
        f"{entry['kern']['host_us']:5.0f} {share:5.0%} {aim:>4} {entry['ceiling']['us'] / us:7.0%}  "
        + ", ".join(peers)
    )


def operations_line(entry: dict[str, Any]) -> str:
    """Operations of one name are added up, in the order of their first launches."""
    by_name: dict[str, list[float]] = {}
    for operation in entry["operations"]:
        by_name.setdefault(short_name(operation["name"]), []).append(operation["us"])
    parts = (f"{name}{f' x{len(us)}' * (len(us) > 1)} {sum(us):.1f}" for name, us in by_name.items())
    return f"{entry['name']}: {len(entry['operations'])} in {entry['span_us']:.1f} us: {', '.join(parts)}"


def show(run: Run, entry: dict[str, Any]) -> None:
    if "kern" in entry:
        run.say(f"[{run.elapsed:3.0f} s] {headline_line(entry, run.machine['copy_gb_per_s'])}")
    elif "operations" in entry:
        run.say(f"[{run.elapsed:3.0f} s] {operations_line(entry)}")


def run_kern_bench(run: Run, glob: str) -> None:
    """kern-bench rewrites its JSON after each case, so a cut loses only the case in hand."""
    stem = f"bench-{len(run.entries_of('bench')) + 1}"
    results = run.folder / f"{stem}.json"
    options = [
        "--device",
        bundle.DEVICE,
        "--filter",
        glob,
        "--json",
        str(results),
        *["--smoke"] * bundle.IS_REHEARSAL,
    ]
    if run.is_cut_off:
        run.judge("bench", glob, "cut off before it started")
        return
    with Process([bundle.BENCH, *options], run.folder / f"{stem}.txt", program_variables()) as process:
        is_finished = run.relay(process)
    text = results.read_text() if results.exists() else ""
    timed = len(json.loads(text)["results"]) if text else 0
    failure = process.failure() if is_finished else "cut off"
    run.judge("bench", glob, failure and f"{failure}, with {timed} cases timed; see {stem}.txt", cases=timed)


def bench_globs(run: Run) -> list[str]:
    """Those of the run's filters that match a case of kern-bench, whose names are its own."""
    if "bench" not in run.options.parts:
        return []
    listing = [str(bundle.BENCH), "--device", bundle.DEVICE, "--list"]
    names = subprocess.check_output(listing, env=os.environ | program_variables(), text=True).splitlines()
    globs = (glob.removeprefix("bench/") for glob in run.options.filters or ["*"])
    return [glob for glob in globs if fnmatch.filter(names, glob)]


def summarize(run: Run) -> None:
    """The headline comes last, where the end of a long output will have it."""
    for profiler in PROFILERS:
        if counted := [
            line for e in run.entries_of(profiler.part) for line in counters.lines_of(profiler, e)
        ]:
            run.summary += [profiler.heading, *counted, ""]
    if traced := [operations_line(entry) for entry in run.entries_of("kernels") if "operations" in entry]:
        run.summary += ["The stream operations of one call, with their microseconds", *traced, ""]
    if run.machine:
        run.summary.append(describe_machine(run.machine))
    if timed := [entry for entry in run.entries_of("headline") if "kern" in entry]:
        run.summary += [HEADING, *(headline_line(e, run.machine["copy_gb_per_s"]) for e in timed), LEGEND]


def run_time(run: Run) -> None:
    package, is_filtered = run.options.package or bundle.PACKAGE, bool(run.options.filters)
    # Profiles follow all timing, since a profiler that has once started slows every later launch.
    tasks = [Task("headline", name) for name in run.select("headline", HEADLINE)]
    if tasks:
        run.say(f"{'':8}{HEADING}")
    tasks += [Task("kernels", name) for name in run.select("kernels", CASES if is_filtered else TRACED)]
    try:
        run_tasks(run, tasks, package, partial(show, run))
        for profiler in PROFILERS:
            counters.count(
                run, profiler, run.select(profiler.part, CASES if is_filtered else COUNTED), package
            )
        for glob in bench_globs(run):
            run_kern_bench(run, glob)
    finally:
        summarize(run)
