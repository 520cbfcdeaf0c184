"""Hands tasks to worker.py, and starts another worker for the rest when one crashes or hangs."""

import json
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kit.processes import POLL_SECONDS, Follower, Process, python_variables
from kit.run import Run

# A task takes a few seconds. Before the first, PyTorch loads, perhaps from a cold disk.
TASK_SECONDS, START_SECONDS = 60, 120
# A worker exits with this after it has reported a task that left the card unusable.
CARD_IS_LOST = 3


class Task(NamedTuple):
    part: str
    name: str


Listener = Callable[[dict[str, Any]], None]


def watch(run: Run, process: Process, records: Follower, tasks: deque[Task], show: Listener) -> str | None:
    """Judges and removes the tasks that a worker reports on. Says why it stopped, if it did not exit."""
    give_up = time.monotonic() + START_SECONDS
    while True:
        was_running = process.is_running()
        for record in map(json.loads, records.new_lines()):
            give_up = time.monotonic() + TASK_SECONDS
            if "machine" in record:
                if not run.machine:
                    run.say(f"[{run.elapsed:3.0f} s] {describe_machine(record['machine'])}")
                run.machine = run.machine or record["machine"]
            else:
                run.judge(*tasks.popleft(), **record)
                show(run.entries[-1])
        if not was_running:
            return None
        if run.is_cut_off:
            return "cut off"
        if time.monotonic() > give_up:
            return "the worker hung"
        time.sleep(POLL_SECONDS)


def run_worker(
    run: Run, tasks: deque[Task], package: Path, show: Listener, wrapper: Sequence[str | Path] = ()
) -> None:
    """Runs one worker, under `wrapper` if there is one. It judges and removes the tasks that it got to."""
    stem = run.logs / f"worker-{len(list(run.logs.glob('worker-*.log'))) + 1}"
    records = stem.with_suffix(".jsonl")
    command = [
        *wrapper,
        sys.executable,
        "-P",
        "-m",
        "kit.worker",
        records,
        *(f"{p}/{name}" for p, name in tasks),
    ]
    with Process(command, stem.with_suffix(".log"), python_variables(package)) as process:
        reason = watch(run, process, Follower(records), tasks, show)
    if not reason and (process.status == CARD_IS_LOST or (process.status == 0 and not tasks)):
        return
    reason = reason or f"the worker ended: {process.failure() or 'exit status 0'}"
    if not run.is_cut_off:
        run.say(process.last_lines(12))
    if not tasks:
        run.judge("kit", stem.name, f"{reason}, after its last task")
    elif records.exists():
        run.judge(*tasks.popleft(), reason)
    else:
        while tasks:  # another worker would start no better
            run.judge(*tasks.popleft(), f"{reason}, before it had opened the card")


def run_tasks(run: Run, wanted: Iterable[Task], package: Path, show: Listener) -> None:
    """Gives every task a verdict, and calls `show` with each that a worker reported on."""
    tasks = deque(wanted)
    while tasks and not run.is_cut_off:
        run_worker(run, tasks, package, show)
    for task in tasks:
        run.judge(*task, "cut off before it started")


def describe_machine(machine: dict[str, Any]) -> str:
    fbgemm = f"fbgemm_gpu {machine['fbgemm_gpu']}" if machine["fbgemm_gpu"] else "fbgemm_gpu is not installed"
    return (
        f"kern {machine['kern']} on {machine['card']}, which copies at {machine['copy_gb_per_s']:.0f} GB/s; "
        f"PyTorch {machine['pytorch']}; {fbgemm}"
    )
