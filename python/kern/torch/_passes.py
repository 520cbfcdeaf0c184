"""Backward passes, which collect the gradients of all of a module's lookups and deliver them together.

PyTorch has no public way to name the running pass or to act at its end, so this file uses private APIs.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol
from weakref import WeakValueDictionary

import torch

from kern.torch._batches import BatchGradient

_NO_PASS = -1

# Only autograd's engine keeps a pass alive, so one that fails takes its gradients with it.
_RUNNING: WeakValueDictionary[int, Pass] = WeakValueDictionary()
_ENDING = threading.RLock()  # keeps a pass from leaving its batches to one that has just ended


class Receiver(Protocol):
    def receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None: ...


class Pass:
    def __init__(self, number: int) -> None:
        self._number = number
        self.scaler: torch.GradScaler | None = None  # the scaler of the pass's loss

        # A lookup's backward cannot tell whether the pass wants the tables' gradient, so it only offers its
        # batch. The node that stands for the tables runs only if the pass does, and takes the offers.
        self.offered: defaultdict[object, list[BatchGradient]] = defaultdict(list)
        self._taken: dict[Receiver, list[BatchGradient]] = {}
        self._enclosed: set[Receiver] = set()
        at_end_of_pass(self._end)

    def take(self, receiver: Receiver) -> None:
        """Keeps what was offered to the receiver, to be delivered when the pass ends."""
        self._taken.setdefault(receiver, []).extend(self.offered.pop(receiver, ()))

    def enclose(self, receiver: Receiver) -> None:
        """Makes the passes that start within this one leave their delivery to it.

        Reentrant checkpointing recomputes a lookup in one pass, and differentiates it in an inner one.
        """
        self._taken.setdefault(receiver, [])
        self._enclosed.add(receiver)

    def _end(self) -> None:
        with _ENDING:
            del _RUNNING[self._number]
            earlier = [p for ref in _RUNNING.valuerefs() if (p := ref()) and p._number < self._number]
            for receiver in list(self._taken):
                if outer := [p for p in earlier if receiver in p._enclosed]:
                    outer[0]._taken[receiver].extend(self._taken.pop(receiver))
        for receiver, batches in self._taken.items():
            if batches:
                receiver.receive(batches, self.scaler)


def is_in_pass() -> bool:
    return torch._C._current_graph_task_id() != _NO_PASS


def running_pass() -> Pass:
    number = torch._C._current_graph_task_id()
    return _RUNNING.get(number) or _RUNNING.setdefault(number, Pass(number))


def at_end_of_pass(action: Callable[[], None]) -> None:
    """Actions run in the order in which they were given, also those that another action gives."""
    torch.autograd.Variable._execution_engine.queue_callback(action)
