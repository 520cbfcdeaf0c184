"""The table, and the JSON of kern-bench."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from measure import Setup
from report.files import save_text
from report.results import Result, duration, grouped

import kern

JSON_VERSION = 1


def cpu_name() -> str:
    """As kern-bench has it, so that the report puts the results of both under one machine."""
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"^(?:model name|CPU part)\s*:\s*(.+)", info.read_text(), re.M)
    return found[1] if found else "unknown"


def machine(setup: Setup) -> dict[str, object]:
    gpu = {"gpu": torch.cuda.get_device_name(setup.device)} if setup.device.type == "cuda" else {}
    peers = {"pytorch": torch.__version__, "numpy": np.__version__}
    return {"cpu": cpu_name(), "isa": kern.cpu_isa(), "kern": kern.__version__, **gpu, "peers": peers}


def print_heading(setup: Setup) -> None:
    where = machine(setup).get("gpu") or f"{cpu_name()}, {kern.cpu_isa()}"
    threads = f"{setup.threads} thread{'s' * (setup.threads > 1)}"
    print(f"kern {kern.__version__} on {setup.device} ({where}), {threads}")
    print(f"PyTorch {torch.__version__}, NumPy {np.__version__}")
    if setup.smoke:
        print("This is a smoke run: its times mean nothing.")
    print(f"\n{'':7} {'case':<54} {'time':>8}  kern's speed against", flush=True)


def print_result(result: Result, number: int, total: int) -> None:
    peers = "".join(f"  {name} {ns / result.ns:.2f}x" for name, ns in result.peers.items())
    print(f"{number:3}/{total:<3} {result.name:<54} {duration(result.ns):>8}{peers}", flush=True)


def print_summary(results: Sequence[Result]) -> None:
    print(f"\n{'geometric means':<36} {'cases':>5} {'time':>8} {'best peer':>10} {'worst case':>10}")
    for title, members in grouped(results, lambda r: f"{r.family}: {r.group}").items():
        leads = [r.lead for r in members if r.lead]
        ratios = f" {geometric_mean(leads):9.2f}x {min(leads):9.2f}x" if leads else ""
        print(f"{title:<36} {len(members):5} {duration(geometric_mean(r.ns for r in members)):>8}{ratios}")


def write_json(path: Path, setup: Setup, results: Sequence[Result]) -> None:
    where = {"device": str(setup.device), "threads": setup.threads}
    entries = [{key: value for key, value in asdict(r).items() if value is not None} | where for r in results]
    contents = {"version": JSON_VERSION, "smoke": setup.smoke, "machine": machine(setup), "results": entries}
    save_text(path, json.dumps(contents, indent=1) + "\n")
    print(f"\nWrote {path}")
