"""Timing the card and not the host.

A sample queues a delay, one call that leaves L2 as a steady loop would, and then a run of calls between two
events. If the first event is still pending once the last is queued, the card never waited for the host.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from kit import bundle
from kit.card import Card

# It takes a turn, from 1, which chooses its batch.
Call: TypeAlias = Callable[[int], object]

SAMPLE_US = 1500
MOST_CALLS = 1 if bundle.IS_REHEARSAL else 8  # of a sample; more might fill the driver's queue
ATTEMPTS = 3  # at getting ahead of the card

# All timers share the turns, so no call finds its batch in L2 from the call before.
turns = itertools.count(1)


@dataclass(frozen=True)
class Sample:
    card_us: float
    host_us: float
    host_was_ahead: bool


class Timer:
    def __init__(self, card: Card, call: Call, warm_calls: int = 1) -> None:
        """`warm_calls` must be enough for the call to have allocated all that it ever will."""
        self._card, self._call = card, call
        self.samples: list[Sample] = []
        for _ in range(warm_calls):
            call(next(turns))
        card.synchronize()
        self._calls, self._host_us, self._waits_for_card = 1, 100.0, False
        self.estimate_us = self._sample().card_us
        self._calls = max(1, min(MOST_CALLS, round(SAMPLE_US / self.estimate_us)))

    def _attempt(self, delay_us: float) -> Sample:
        start, stop = self._card.event(), self._card.event()
        self._card.delay(delay_us)
        self._call(next(turns))
        start.record()
        began = time.perf_counter()
        for _ in range(self._calls):
            self._call(next(turns))
        host_us = 1e6 * (time.perf_counter() - began)
        stop.record()
        host_was_ahead = not start.query()
        stop.synchronize()
        return Sample(1e3 * start.elapsed_time(stop) / self._calls, host_us / self._calls, host_was_ahead)

    def _sample(self) -> Sample:
        if self._waits_for_card:
            return self._attempt(0)
        for attempt in range(ATTEMPTS):
            sample = self._attempt(2**attempt * (100 + self._host_us * (self._calls + 1)))
            self._host_us = sample.host_us
            if sample.host_was_ahead:
                return sample
            self._calls = (self._calls + 1) // 2
        self._waits_for_card = True  # as torch.unique() does, so that no delay can help
        return sample

    def take_sample(self) -> None:
        self.samples.append(self._sample())

    @property
    def us(self) -> float:
        return statistics.median(sample.card_us for sample in self.samples)

    def describe(self) -> dict[str, float | bool]:
        times = sorted(sample.card_us for sample in self.samples)
        return {
            "us": self.us,
            "spread": (times[len(times) * 3 // 4] - times[len(times) // 4]) / self.us,
            "host_us": statistics.median(sample.host_us for sample in self.samples),
            "host_was_ahead": all(sample.host_was_ahead for sample in self.samples),
        }


def interleave(timers: Iterable[Timer], rounds: int) -> None:
    for timer in list(timers) * (1 if bundle.IS_REHEARSAL else rounds):
        timer.take_sample()
