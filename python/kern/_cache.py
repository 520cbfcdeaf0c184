"""A cache on a GPU for the rows of tables in pinned host memory. kern.torch is its public face."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from kern import _native
from kern._embedding import Table, fields_of
from kern._runtime import device_number
from kern._types import Device


class Cache:
    """Holds a `share` of the rows of `tables`. A call that names one of them must attach() it first."""

    def __init__(
        self, tables: Sequence[Table], device: Device, share: float, policy: Literal["lru", "lfu"] = "lru"
    ) -> None:
        self._handle = _native.cache_create(device_number(device), fields_of(tables), share, policy)
        self._rows = [table.rows for table in tables]

    def attach(self, table: Table) -> Table:
        """Sends the calls on a Table through the cache. This object must outlive them."""
        table._cache = self._handle
        return table

    def flush(self) -> None:
        """Writes updated rows to their tables, and waits, so that the host may read or write those."""
        _native.cache_flush(self._handle)

    def invalidate(self) -> None:
        """Forgets every row, after the host wrote to the tables."""
        _native.cache_invalidate(self._handle)

    def __del__(self) -> None:
        self._handle = None  # it flushes as it goes, so it must go before the rows
