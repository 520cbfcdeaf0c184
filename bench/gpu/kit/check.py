"""The command `check`: test programs side by side, each of which starts the GPU's runtime once."""

import importlib.util
import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kit import bundle
from kit.processes import POLL_SECONDS, Process, find_tool, missing_tool, program_variables, python_variables
from kit.run import Run

PARTS = ("python", "suites", "warp", "memcheck", "racecheck")
PYTEST_WORKERS = 4
PROGRESS_SECONDS = 15

# What compute-sanitizer prints last if it watched the whole program and found nothing.
CLEAN_REPORTS = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}
SANITIZER_FINDING = re.compile(r"^=+ +((?:Invalid|Error|Warning|Program hit|Potential|Race).*)", re.MULTILINE)

AMD_LACKS = {
    "memcheck": "AMD has no tool that checks the memory accesses of kernels as they are shipped",
    "racecheck": "AMD has no tool that finds races in a kernel",
}


@dataclass
class Tally:
    """What a test program has reported, whether or not it has ended."""

    passed: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass
class Job:
    part: str
    name: str
    command: list[str | Path]
    read_tally: Callable[[Process], Tally]
    variables: dict[str, str] = field(default_factory=dict)


def read_suite(protocol: Path, process: Process) -> Tally:
    """Check adds a line to its TAP log after each test, so a crash or a cut leaves the earlier ones."""
    lines = protocol.read_text(errors="replace").splitlines() if protocol.exists() else []
    return Tally(
        passed=sum(line.startswith("ok ") for line in lines),
        failures=[line.partition(" - ")[2] for line in lines if line.startswith("not ok ")],
    )


def read_sanitized_suite(tool: str, protocol: Path, process: Process) -> Tally:
    tally, output = read_suite(protocol, process), process.output()
    tally.failures[:0] = SANITIZER_FINDING.findall(output)
    if not process.is_running() and not process.failure() and CLEAN_REPORTS[tool] not in output:
        tally.failures.append(f"compute-sanitizer did not report '{CLEAN_REPORTS[tool]}'")
    return tally


def read_exit_status(process: Process) -> Tally:
    return Tally(passed=int(not process.is_running() and not process.failure()))


def read_pytest(process: Process) -> Tally:
    """Reads the line that `pytest -v` prints for each test. A skipped test has not shown anything."""
    tally, output = Tally(), process.output().partition("short test summary info")[0]
    for line in output.splitlines():
        if (
            outcome := re.search(r"\b(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b", line)
            if "::" in line
            else None
        ):
            tally.passed += outcome[1] == "PASSED"
            tally.failures += [line.strip()] * (outcome[1] != "PASSED")
    if not tally.failures and (skipped := re.search(r"\b\d+ skipped\b", process.output())):
        tally.failures.append(f"{skipped[0]}, as whole files")
    return tally


def suite_job(run: Run, part: str, suite: str) -> Job:
    protocol = run.logs / f"{part}-{suite}.tap"
    return Job(
        part,
        suite,
        [bundle.DEVICE_TESTS, "--device", bundle.DEVICE, suite],
        partial(read_suite, protocol),
        {"CK_FORK": "no", "CK_TAP_LOG_FILE_NAME": str(protocol), **program_variables()},
    )


def sanitizer_jobs(run: Run, tool: str, suites: list[str]) -> Iterator[Job]:
    # The large suites would take too long, and gemm's kernels are the vendor's.
    selected = run.select(tool, (suite for suite in suites if "large" not in suite and suite != "gemm"))
    if bundle.IS_HIP:
        if selected:
            run.without_tool[tool] = AMD_LACKS[tool]
        return
    sanitizer = find_tool("compute-sanitizer")
    if not sanitizer:
        if selected:
            run.judge(tool, "all", missing_tool("compute-sanitizer"))
        return
    for suite in selected:
        job = suite_job(run, tool, suite)
        # Some tests provoke the runtime's errors on purpose.
        job.command[:0] = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        job.read_tally = partial(read_sanitized_suite, tool, Path(job.variables["CK_TAP_LOG_FILE_NAME"]))
        yield job


def pytest_job(run: Run) -> Job:
    # Collecting the other files would import packages that a GPU host need not have.
    files = [
        file for file in sorted(bundle.PYTHON_TESTS.glob("test_*.py")) if "mark.cuda" in file.read_text()
    ]
    workers = ["-n", str(PYTEST_WORKERS)] if importlib.util.find_spec("xdist") else []
    options = ["-m", "cuda", "-v", "--color=no", "--tb=short", "--durations=5", *workers]
    return Job(
        "python",
        "pytest",
        [sys.executable, "-m", "pytest", *options, *(files or [bundle.PYTHON_TESTS])],
        read_pytest,
        python_variables(run.options.package or bundle.PACKAGE),
    )


def plan(run: Run) -> Iterator[Job]:
    """The most telling jobs come first, and of those the slowest."""
    listing = [bundle.DEVICE_TESTS, "--device", bundle.DEVICE, "--list"]
    suites = subprocess.check_output(
        [str(word) for word in listing], env=os.environ | program_variables(), text=True
    ).split()
    suites.sort(key=lambda suite: ("large" not in suite, "cache" not in suite))
    if run.select("python", ["pytest"]):
        yield pytest_job(run)
    for suite in run.select("suites", suites):
        yield suite_job(run, "suites", suite)
    for name in run.select("warp", ["warp-primitives"]):
        yield Job("warp", name, [bundle.WARP_PRIMITIVES], read_exit_status, program_variables())
    for tool in CLEAN_REPORTS:
        yield from sanitizer_jobs(run, tool, suites)


def conclude(run: Run, job: Job, process: Process) -> None:
    """Judges a job that has ended, or that the run has no more time for."""
    was_cut_off = process.is_running()
    tally, seconds = job.read_tally(process), time.monotonic() - process.began
    failure = None
    if tally.failures:
        failure = f"{tally.passed} passed and {len(tally.failures)} did not: {tally.failures[0]}"
    elif was_cut_off:
        failure = f"cut off after {seconds:.0f} s, with {tally.passed} tests passed and nothing found"
    elif process.failure():
        failure = f"{process.failure()} after {tally.passed} tests had passed"
    elif tally.passed == 0:
        failure = "it ran no test"
    run.judge(job.part, job.name, failure, passed=tally.passed, failures=tally.failures, seconds=seconds)
    if not failure:
        run.say(f"[{run.elapsed:3.0f} s] {job.part}/{job.name}: {tally.passed} passed in {seconds:.0f} s")
    elif tally.failures or not was_cut_off:
        run.say(process.last_lines(12))


def run_side_by_side(run: Run, waiting: deque[Job]) -> None:
    running: dict[Process, Job] = {}
    next_progress = PROGRESS_SECONDS
    try:
        while (waiting or running) and not run.is_cut_off:
            while waiting and len(running) < len(os.sched_getaffinity(0)):
                job = waiting.popleft()
                try:
                    running[Process(job.command, run.logs / f"{job.part}-{job.name}.log", job.variables)] = (
                        job
                    )
                except OSError as error:
                    run.judge(job.part, job.name, f"cannot start: {error}")
            for process in [process for process in running if not process.is_running()]:
                conclude(run, running.pop(process), process)
            if run.elapsed > next_progress:
                next_progress += PROGRESS_SECONDS
                states = (f"{j.part}/{j.name} ({j.read_tally(p).passed})" for p, j in running.items())
                run.say(f"[{run.elapsed:3.0f} s] {len(waiting)} waiting; running: {', '.join(states)}")
            time.sleep(POLL_SECONDS)
        for process, job in running.items():
            conclude(run, job, process)
    finally:
        for process in running:
            process.stop()
    for job in waiting:
        run.judge(job.part, job.name, "cut off before it started")


def summarize(run: Run) -> None:
    run.summary.append("Tests passed, and seconds taken; ! marks a failure or a cut")
    parts = [part for part in PARTS if run.entries_of(part)]
    cells = {
        (
            e["name"],
            e["part"],
        ): f"{e.get('passed', 0)} in {e.get('seconds', 0):.0f}{'!' if e['failure'] else ' '}"
        for e in run.entries
    }
    run.summary.append(f"{'':<18}" + "".join(f"{part:>11} " for part in parts))
    for name in sorted({name for name, _ in cells}):
        run.summary.append(f"{name:<18}" + "".join(f"{cells.get((name, part), ''):>12}" for part in parts))


def run_check(run: Run) -> None:
    run_side_by_side(run, deque(plan(run)))
    summarize(run)
