"""Tables in pinned host memory, behind a cache on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern._cache import Cache
from kern._embedding import Table
from kern.torch import _memory
from kern.torch._state import NamedByPosition


class CachedTables(NamedByPosition, Sequence[Tensor]):
    """Taking a table empties the cache into it, so it may be read and written until the next lookup."""

    def __init__(self, tables: Sequence[Tensor], device: torch.device, share: float) -> None:
        self._tables = tuple(_memory.pinned_empty(table.shape, table.dtype, device).copy_(table) for table in tables)
        self._cache = Cache([Table(table) for table in self._tables], device, share)
        self._is_empty = True

    def __len__(self) -> int:
        return len(self._tables)

    def __getitem__(self, index: Any) -> Any:
        if not self._is_empty:
            self._cache.flush()
            self._cache.invalidate()
            self._is_empty = True
        return self._tables[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # the module makes a cache of its own for them

    def attached(self) -> list[Table]:
        """The tables for one call that goes through the cache."""
        self._is_empty = False
        return [self._cache.attach(Table(table)) for table in self._tables]


def can_cache(device: torch.device) -> bool:
    return device.type == "cuda"
