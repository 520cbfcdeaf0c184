"""Checks one case, and times kern, its peers and its ceiling in turn."""

import traceback
from collections.abc import Mapping
from typing import Any

import torch

from kit.card import Card
from kit.cases import CASES
from kit.clock import Call, Timer, interleave
from kit.prepare import prepare
from kit.streams import INPUT_BYTES
from kit.workload import require_close, require_same_bits

ROUNDS = 7


def copy_bandwidth(card: Card) -> float:
    """In GB/s, counting the bytes read and the bytes written."""
    source, copy = torch.empty(2, INPUT_BYTES, dtype=torch.uint8, device=card.device).random_()
    timer = Timer(card, lambda _: copy.copy_(source), warm_calls=100)  # an idle card's clocks are low
    interleave([timer], 2 * ROUNDS)
    return 2 * INPUT_BYTES / timer.us / 1e3


def fastest(card: Card, ways: Mapping[str, Call]) -> tuple[str, Timer]:
    timers = {way: Timer(card, call) for way, call in ways.items()}
    if len(timers) > 1:
        interleave(timers.values(), 1)
    way = min(timers, key=lambda way: timers[way].us if timers[way].samples else 0)
    timers[way].samples.clear()
    return way, timers[way]


def measure(card: Card, name: str) -> dict[str, Any]:
    """A peer that fails makes the case fail, but kern's time is still taken."""
    workload = prepare(card, name)
    found = workload.kern.outputs()
    expected = workload.expected()
    require_same_bits(found, expected)
    del found

    failures, peers = [], {}
    for peer, prepare_ways in workload.peers().items():
        try:
            ways = prepare_ways()
            for contender in ways.values():
                require_close(contender, expected)
            peers[peer] = fastest(card, {way: contender.call for way, contender in ways.items()})
        except Exception as error:
            traceback.print_exc()
            failures.append(f"the peer {peer}: {type(error).__name__}: {error}")

    kern = Timer(card, workload.kern.call, warm_calls=workload.ring)
    ceiling_way, ceiling = fastest(card, workload.ceilings())
    interleave([kern, *(timer for _, timer in peers.values()), ceiling], ROUNDS)
    card.synchronize()
    if not kern.describe()["host_was_ahead"]:
        failures.append("the host did not get ahead of the card, so kern's time includes the host's")
    return {
        "failure": "; ".join(failures) or None,
        "bytes": workload.counted_bytes,
        "target": CASES[name].target,
        "kern": kern.describe(),
        "ceiling": {"way": ceiling_way, **ceiling.describe()},
        "peers": {peer: {"way": way, **timer.describe()} for peer, (way, timer) in peers.items()},
    }
