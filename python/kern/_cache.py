"""A cache on a GPU for the rows of tables in pinned host memory. kern.torch is its public face."""

from __future__ import annotations

import threading
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from kern import _native
from kern._embedding import Bags, bag_fields
from kern._runtime import device_number
from kern._tables import NativeTables, Preparation, fields_of
from kern._types import Array, CachePolicy, Device

MOST_TICKETS = 8  # kern_cache_prefetch()'s limit


@dataclass(frozen=True, kw_only=True)
class CacheInfo:
    """A cache's size, and its counters since it was made.

    Each fetch counts every distinct row of its batch once, as a hit or a miss. A training step fetches once.

    Args:
        bytes: On the device, of the slots and of LFU's counters.
        conflict_misses: The misses that got no slot, and were used in host memory.
        evictions: The misses that took the slot of another row.
    """

    slots: int
    bytes: int
    hits: int
    misses: int
    conflict_misses: int
    evictions: int

    @property
    def hit_rate(self) -> float:
        """The share of hits among the rows counted. It is 0 before any were."""
        return self.hits / max(self.hits + self.misses, 1)


class Ticket:
    """Holds a batch's rows in a cache until it is released, or until nothing refers to it."""

    __slots__ = ("__weakref__", "number")

    def __init__(self, number: int) -> None:
        self.number = number


class Cache:
    """Caches a `share` of the rows of float `tables`. A call goes through it if it is given tables().

    The tables whose numbers are in `uncached` take part in the calls, and are read where they lie.
    """

    def __init__(
        self,
        tables: Sequence[Array],
        device: Device,
        share: float,
        policy: CachePolicy,
        uncached: Container[int] = (),
    ) -> None:
        cached = [table for t, table in enumerate(tables) if t not in uncached]
        self._handle = _native.cache_create(device_number(device), fields_of(cached), share, policy)
        self._rows = tuple(tables)
        caches = tuple(None if t in uncached else self._handle for t in range(len(tables)))
        self._preparation = Preparation(caches=caches)
        self._lock = threading.Lock()
        # A dropped ticket waits in `_held` for release_dropped(). The garbage collector must not release it,
        # since that may run on any thread and any stream, and in the middle of a call.
        self._held: list[int] = []
        self._live: WeakValueDictionary[int, Ticket] = WeakValueDictionary()

    def tables(self, momenta: tuple[Array, ...] = (), variances: tuple[Array, ...] = ()) -> NativeTables:
        """The tables for a call, which the cache must outlive."""
        return self._preparation.of(self._rows, momenta, variances)

    def fetch(self, bags: Bags[Any]) -> Ticket | None:
        """Brings a batch's rows in, on the current stream. Returns None if no ticket is left."""
        with self._lock:
            if len(self._held) >= MOST_TICKETS:
                return None
            ticket = Ticket(_native.cache_prefetch(self.tables(), bag_fields(bags)))
            self._held.append(ticket.number)
            self._live[ticket.number] = ticket
        return ticket

    def present(self, ticket: Ticket | None, bags: Bags[Any]) -> None:
        """Makes the calls on `bags` use the ticket, unless the ticket was released or is another cache's."""
        bags._ticket = ticket.number if ticket and ticket.number in self._live else 0

    def release(self, ticket: Ticket | None, stream_of: Array) -> None:
        """Releases the ticket and all dropped tickets, on the current stream of the array `stream_of`."""
        with self._lock:
            if ticket:
                self._live.pop(ticket.number, None)
            for number in [number for number in self._held if number not in self._live]:
                _native.cache_release(self._handle, number, stream_of)
                self._held.remove(number)

    def release_dropped(self, stream_of: Array) -> None:
        self.release(None, stream_of)

    def describe(self) -> CacheInfo:
        slots, size, hits, misses, conflicts, evictions = _native.cache_describe(self._handle)
        return CacheInfo(
            slots=slots, bytes=size, hits=hits, misses=misses, conflict_misses=conflicts, evictions=evictions
        )

    def flush(self) -> None:
        """Writes updated rows to their tables and waits, so that the host may read or write the tables."""
        _native.cache_flush(self._handle)

    def invalidate(self) -> None:
        """Forgets every row, after the host wrote to the tables."""
        _native.cache_invalidate(self._handle)

    def __del__(self) -> None:
        # Destroying the cache flushes it, so the rows must still exist.
        self._handle, self._preparation = None, Preparation()
