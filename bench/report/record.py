"""Saves the runs of one configuration as one compact file, from which the manual's figures are generated."""

import argparse
import json
from pathlib import Path

from .files import save_text
from .results import BadInput, Result, Run, read_runs, run_tool

JSON_VERSION = 1


def rounded(ns: float) -> float:
    """Four digits are more than any time is known to."""
    short = float(f"{ns:.4g}")
    return int(short) if short.is_integer() else short


def entry_of(result: Result, threads: int) -> dict[str, object]:
    """The members that kern-bench writes, without those that have the value which a reader assumes."""
    members = {
        "family": result.family,
        "case": result.case,
        "group": result.group,
        "level": result.level,
        "threads": threads if threads > 1 else None,
        "bytes": int(result.bytes or 0),
        "operations": int(result.operations or 0),
        "spread": round(result.spread, 2),
        "ns": rounded(result.ns),
        "ceiling_ns": rounded(result.ceiling_ns or 0),
        "peers": {name: rounded(ns) for name, ns in result.peers.items()},
    }
    return {key: value for key, value in members.items() if value}


def text_of(run: Run, cpu: str, compiler: str) -> str:
    """One line for each case."""
    machine = {
        "cpu": cpu,
        "isa": run.setup.isa,
        "kern": run.setup.kern,
        "compiler": compiler,
        "peers": dict(sorted(run.peer_versions)),
    }
    entries = (json.dumps(entry_of(r, run.setup.threads), separators=(",", ":")) for r in run.results)
    heading = f'"version": {JSON_VERSION}, "runs": {run.repeats}, "machine": {json.dumps(machine)}'
    return "{" + heading + ', "results": [\n' + ",\n".join(entries) + "\n]}\n"


def only_run(paths: list[str]) -> Run:
    run, *others = read_runs(paths)
    if others:
        raise BadInput(f"a file holds one configuration, not both '{run.setup}' and '{others[0].setup}'")
    if run.setup.smoke:
        raise BadInput(f"{run.files[0]} is from a smoke run, whose times mean nothing")
    if run.setup.device != "cpu":
        raise BadInput(f"{run.files[0]} is from a GPU, and the manual's figures are for CPUs")
    if not any(result.rivals for result in run.results):
        raise BadInput("no case has a peer; `make bench PEERS=1` adds them")
    return run


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-record", description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE", help="from kern-bench --json; the median counts")
    parser.add_argument("--folder", type=Path, required=True, help="gets the file TIER-THREADS.json")
    parser.add_argument("--machine", help="describes the machine, in place of the name that the CPU gives")
    parser.add_argument("--compiler", required=True, help="the name and version of the one that built kern")
    options = parser.parse_args()
    run = only_run(options.files)
    path = options.folder / f"{run.setup.isa}-{run.setup.threads}.json"
    options.folder.mkdir(parents=True, exist_ok=True)
    save_text(path, text_of(run, options.machine or run.setup.cpu, options.compiler))
    print(f"Wrote {path}")
    return 0


if __name__ == "__main__":
    run_tool("bench-record", main)
