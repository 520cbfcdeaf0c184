"""Locks that fork() waits for, so that the child gets neither a held lock nor half of a change."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager


class ForkSafeLocks:
    """A family of locks. A thread may hold only one lock of a family, and while it does may take only locks
    of families that were created earlier.
    """

    def __init__(self) -> None:
        self._members: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
        self._gate = threading.RLock()  # guards the members, and is held across a fork
        self._held_for_fork: list[threading.RLock] = []
        # Python runs the latest `before` first, so a fork takes the families in the order that threads do.
        os.register_at_fork(
            before=self._take_all, after_in_parent=self._free_all, after_in_child=self._free_all
        )

    def new(self) -> Callable[[], AbstractContextManager[object]]:
        """A lock, for `with lock():`."""
        lock = threading.RLock()
        with self._gate:
            self._members.add(lock)

        def after_any_fork() -> threading.RLock:
            with self._gate:  # without the gate, a busy thread could starve a waiting fork
                return lock

        return after_any_fork

    def _take_all(self) -> None:
        self._gate.acquire()
        for lock in list(self._members):
            lock.acquire()
            self._held_for_fork.append(lock)

    def _free_all(self) -> None:
        while self._held_for_fork:
            self._held_for_fork.pop().release()
        self._gate.release()
