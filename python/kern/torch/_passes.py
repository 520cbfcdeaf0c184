"""Backward passes, which collect the gradients of all of a module's lookups and deliver them together.

PyTorch has no public way to name the running pass or to act at its end, so this file uses private APIs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol
from weakref import ref

import torch

from kern.torch._batches import BatchGradient

_NO_PASS = -1
_number_of_pass = torch._C._current_graph_task_id

# Actions run in the order in which they were given, also those that another action gives.
at_end_of_pass: Callable[[Callable[[], None]], None] = (
    torch.autograd.Variable._execution_engine.queue_callback
)

# Only autograd's engine keeps a pass alive, so one that fails takes its gradients with it. This is a plain
# dict because a WeakValueDictionary would add a tenth to a small step.
_RUNNING: dict[int, ref[Pass]] = {}
_ENDING = threading.RLock()  # keeps a pass from leaving its batches to one that has just ended


class Receiver(Protocol):
    def receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None: ...


class Pass:
    scaler: torch.GradScaler | None = None  # the scaler of the pass's loss
    _enclosed: frozenset[Receiver] = frozenset()

    def __init__(self, number: int) -> None:
        self._number = number
        # A lookup's backward cannot tell whether the pass wants the tables' gradient, so it only offers its
        # batch. The node that stands for the tables runs only if the pass does, and takes the offers.
        self.offered: dict[object, list[BatchGradient]] = {}
        self._taken: dict[Receiver, list[BatchGradient]] = {}
        # The receivers whose gradient the pass is after. One that is sought, and whose offers are never
        # taken, was among the inputs of autograd.grad().
        self.sought: list[Receiver] = []

    def take(self, receiver: Receiver) -> None:
        """Keeps what was offered to the receiver, to be delivered when the pass ends."""
        self._taken.setdefault(receiver, []).extend(self.offered.pop(receiver, ()))

    def enclose(self, receiver: Receiver) -> None:
        """Makes the passes that start within this one leave their delivery to it.

        Reentrant checkpointing recomputes a lookup in one pass, and differentiates it in an inner one.
        """
        self._taken.setdefault(receiver, [])
        self._enclosed |= {receiver}

    def _end(self) -> None:
        with _ENDING:
            del _RUNNING[self._number]
            if _RUNNING:
                self._leave_to_outer_passes()
        if self.offered and any(receiver in self.offered for receiver in self.sought):
            raise RuntimeError(
                "autograd.grad() cannot return the gradient of fused tables, for which their `anchor` only "
                "stands: leave the anchor out of its inputs, and train the tables with backward()"
            )
        for receiver, batches in self._taken.items():
            if batches:
                receiver.receive(batches, self.scaler)

    def _leave_to_outer_passes(self) -> None:
        running = [p for weak in list(_RUNNING.values()) if (p := weak())]
        for receiver in list(self._taken):
            if outer := [p for p in running if p._number < self._number and receiver in p._enclosed]:
                outer[0]._taken[receiver].extend(self._taken.pop(receiver))


def is_in_pass() -> bool:
    return _number_of_pass() != _NO_PASS


def running_pass() -> Pass:
    number = _number_of_pass()
    if (known := _RUNNING.get(number)) and (running := known()):
        return running
    new = Pass(number)
    # The threads of two devices may both come here for one pass, and the first one's object counts.
    running = _RUNNING.setdefault(number, ref(new, partial(_RUNNING.pop, number)))()
    assert running
    if running is new:
        at_end_of_pass(new._end)
    return running
