"""Usage: python -m kit.worker RECORDS PART/NAME...

Does tasks on the card. It adds a line of JSON to RECORDS that describes the machine, and then one for each
task, in order. workers.py reads them.
"""

import ctypes
import faulthandler
import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

import kern
from kit import headline, profiles, sweep
from kit.card import Card, open_card
from kit.prepare import has_fbgemm_gpu
from kit.timing import PROFILERS
from kit.workers import CARD_IS_LOST

PARTS: dict[str, Callable[[Card, str], dict[str, Any]]] = {
    "headline": headline.measure,
    "kernels": profiles.list_operations,
    **{profiler.part: profiles.expose_to_counters for profiler in PROFILERS},
    "rows": sweep.tune_row,
}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """The CPU's copy of a case takes gigabytes, and mapping them afresh would take longer than the case."""
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)


def describe_machine(card: Card) -> dict[str, Any]:
    return {
        "card": card.name,
        "copy_gb_per_s": headline.copy_bandwidth(card),
        "kern": kern.__version__,
        "package": str(Path(kern.__file__).parent),
        "pytorch": torch.__version__,
        "fbgemm_gpu": import_module("fbgemm_gpu").__version__ if has_fbgemm_gpu() else None,
    }


def attempt(card: Card, task: str) -> dict[str, Any]:
    part, name = task.split("/", 1)
    began = time.monotonic()
    try:
        record = {"failure": None, **PARTS[part](card, name)}
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        record = {"failure": f"{type(error).__name__}: {first_line}"}
    return {**record, "seconds": time.monotonic() - began}


def recover(card: Card) -> bool:
    """Frees the last task's memory. After a kernel has faulted, this process cannot use the card."""
    try:
        gc.collect()
        card.synchronize()
        card.release_memory()
    except Exception:
        traceback.print_exc()
        return False
    return True


def main(records: Path, tasks: list[str]) -> int:
    def report(record: dict[str, Any]) -> None:
        with records.open("a") as file:
            file.write(json.dumps(record) + "\n")

    faulthandler.enable()
    keep_freed_memory()
    kern.set_num_threads(len(os.sched_getaffinity(0)))
    card = open_card()
    report({"machine": describe_machine(card)})
    # A collection must not fall into a sample, nor walk all that PyTorch has imported after each task.
    gc.disable()
    gc.freeze()
    for task in tasks:
        record = attempt(card, task)
        is_usable = recover(card)
        if not is_usable and not record["failure"]:
            record["failure"] = "the card reported an error after the task"
        report(record)
        if not is_usable:
            return CARD_IS_LOST
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
