"""The command `tune`: sweeps the rows of tuning_table.inc, and writes the table again with the winners."""

import re
from functools import partial
from typing import Any

from kit import bundle
from kit.cases import SWEPT
from kit.run import Run
from kit.workers import Task, describe_machine, run_tasks

PARTS = ("rows",)
TRIALS_SHOWN = 3
TABLE_ROW = re.compile(r"^TUNING\((\w+),.*?\)", re.MULTILINE)


def columns(trial: dict[str, Any]) -> str:
    return ", ".join(map(str, trial["tuning"]))


def trial_line(trial: dict[str, Any]) -> str:
    if trial["mismatch"]:
        return f"  {columns(trial):<18} WRONG on {trial['mismatch']}"
    times = " ".join(f"{us:7.1f}" for us in trial["us"].values())
    spill = f", SPILLS {trial['local_bytes']} bytes" if trial["local_bytes"] else ""
    return (
        f"  {columns(trial):<18} {trial['mean_us']:7.1f} us: {times}  {trial['registers']} registers{spill}"
    )


def report(entry: dict[str, Any], most_trials: int | None = None) -> list[str]:
    """The fastest trials of a row, and the table's own."""
    table = entry["trials"][0]
    trials = sorted(entry["trials"], key=lambda trial: trial["mean_us"] or 0)[:most_trials]
    return [
        f"{entry['name']}, {len(entry['trials'])} tunings on {', '.join(SWEPT[entry['name']])}",
        *(trial_line(trial) + " (the table's)" * (trial is table) for trial in trials),
        *[trial_line(table) + " (the table's)"] * (table not in trials),
    ]


def new_table(run: Run) -> str:
    """A row that failed or was not swept keeps its values."""
    winners = {e["name"]: columns(e["winner"]) for e in run.entries_of("rows") if not e["failure"]}
    text = TABLE_ROW.sub(
        lambda row: f"TUNING({row[1]}, {winners[row[1]]})" if row[1] in winners else row[0],
        bundle.TUNING_TABLE.read_text(),
    )
    return re.sub(r"(?<=Tuned on: ).*", lambda _: f"{run.machine['card']}.", text) if winners else text


def show(run: Run, entry: dict[str, Any]) -> None:
    if "trials" in entry:
        run.say(f"[{run.elapsed:3.0f} s] " + "\n".join(report(entry, TRIALS_SHOWN)))
        swept = (line for e in run.entries if "trials" in e for line in report(e))
        run.write("trials.txt", "\n".join(swept) + "\n")
        run.write("tuning_table.inc", new_table(run))


def run_tune(run: Run) -> None:
    rows = dict.fromkeys([*SWEPT, *TABLE_ROW.findall(bundle.TUNING_TABLE.read_text())])
    tasks = []
    for row in run.select("rows", rows):
        if row in SWEPT:
            tasks.append(Task("rows", row))
        else:
            run.judge("rows", row, "cases.py names no case for this row")
    run_tasks(run, tasks, run.options.package or bundle.SWEEP_PACKAGE, partial(show, run))

    if run.machine:
        run.summary.append(describe_machine(run.machine))
    for entry in (entry for entry in run.entries if "trials" in entry):
        run.summary += report(entry, TRIALS_SHOWN)
    run.summary += ["", new_table(run).rstrip()]
