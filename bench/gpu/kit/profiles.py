"""Runs a case for the profilers: PyTorch's, which lists stream operations, and the vendor's."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from torch.profiler import profile, record_function

from kit.card import Card
from kit.clock import turns
from kit.names import DELAY_KERNEL
from kit.prepare import prepare
from kit.workload import Workload

TRACED_CALLS = 5
HEAD_START_US = 2000  # for the host to queue a whole call, slowed as it is by the profiler

Operation = dict[str, Any]


def warm_up(card: Card, name: str) -> Workload:
    workload = prepare(card, name)
    for _ in range(workload.ring):
        workload.kern.call(next(turns))
    card.synchronize()
    return workload


def traced_calls(card: Card, workload: Workload) -> list[list[Operation]]:
    """The stream operations of some calls, as the events of a Chrome trace."""
    with profile(activities=[card.activity]) as profiler:
        for _ in range(1 + TRACED_CALLS):  # the profiler may miss the start of the first
            card.delay(HEAD_START_US)
            with record_function("call"):
                workload.kern.call(next(turns))
        card.delay(HEAD_START_US)
        card.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]

    calls: list[list[Operation]] = [[]]
    for event in sorted((e for e in events if e.get("cat") in card.traced_categories), key=lambda e: e["ts"]):
        if DELAY_KERNEL in event["name"]:
            calls.append([])
        else:
            calls[-1].append(event)
    return [call for call in calls[1:-1] if call][-TRACED_CALLS:]


def list_operations(card: Card, name: str) -> dict[str, Any]:
    calls = traced_calls(card, warm_up(card, name))
    if not calls:
        raise RuntimeError("the profiler saw no operation on the card")
    usual = statistics.mode(tuple(operation["name"] for operation in call) for call in calls)
    calls = [call for call in calls if tuple(operation["name"] for operation in call) == usual]
    operations = [
        {
            "name": repeats[0]["name"],
            "us": statistics.median(operation["dur"] for operation in repeats),
            "grid": repeats[0].get("args", {}).get("grid"),
            "registers": repeats[0].get("args", {}).get("registers per thread"),
        }
        for repeats in zip(*calls, strict=True)
    ]
    spans = (max(operation["ts"] + operation["dur"] for operation in call) - call[0]["ts"] for call in calls)
    return {"operations": operations, "span_us": statistics.median(spans)}


def expose_to_counters(card: Card, name: str) -> dict[str, Any]:
    """Lets the profiler count one call. The delay before it marks where its kernels start in the report."""
    workload = warm_up(card, name)
    card.set_counting(True)
    try:
        card.delay(1)
        workload.kern.call(next(turns))
        card.synchronize()
    finally:
        card.set_counting(False)
    return {"lookups": workload.lookups, "bytes": workload.counted_bytes}
