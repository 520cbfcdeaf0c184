"""Tables in pinned host memory, behind a cache on a GPU."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from kern._cache import Cache, CacheInfo, Ticket
from kern._embedding import Bags, look_up
from kern._tables import NativeTables
from kern._types import CachePolicy
from kern.torch import _memory
from kern.torch._fused_table import FusedTables
from kern.torch._state import NamedByPosition

MOST_PREFETCHES = 4  # the other tickets are left for batches between their forward and their backward
PREFETCH_LIFETIME = 8  # in forwards of other batches, after which a prefetch is taken to be unwanted


class HostTensors(NamedByPosition, Sequence[Tensor]):
    """Pinned tensors that a GPU works on. Indexing first calls `settle`, so that the host may use them."""

    def __init__(self, tensors: Sequence[Tensor], gpu: torch.device, settle: Callable[[], None]) -> None:
        self.unsettled = tuple(tensors)
        self._gpu, self._settle = gpu, settle

    def __len__(self) -> int:
        return len(self.unsettled)

    def __getitem__(self, index: Any) -> Any:
        self._settle()
        return self.unsettled[index]

    # A copy is a plain tuple, for which the module makes a cache of its own.

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    def __deepcopy__(self, memo: object) -> tuple[Tensor, ...]:
        return tuple(_memory.pinned_empty(t.shape, t.dtype, self._gpu).copy_(t) for t in self)


def for_kernels(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The tensors without settling them, for a call on the GPU, which needs no wait."""
    return tensors.unsettled if isinstance(tensors, HostTensors) else tuple(tensors)


class SettlingCache(Cache):
    """A cache that can settle: write its rows back and forget them. Settling again is free until a use."""

    is_settled = True

    def settle(self) -> None:
        if not self.is_settled:
            self.flush()
            self.invalidate()
            self.is_settled = True


@dataclass(eq=False)
class Prefetch:
    """A batch that was fetched ahead of its forward. Keeping its tensors stops reuse of their addresses."""

    ticket: Ticket
    tensors: list[Tensor]
    versions: list[int] | None  # None if a write would not show
    age: int = 0

    def is_of(self, tensors: list[Tensor]) -> bool:
        return [_location(t) for t in tensors] == [_location(t) for t in self.tensors]

    def is_unmodified(self) -> bool:
        return self.versions is not None and self.versions == _versions(self.tensors)


class CachedTables(HostTensors):
    """Indexing settles the cache, so the host may read and write the table until the next lookup."""

    def __init__(self, tables: FusedTables, gpu: torch.device, share: float, policy: CachePolicy) -> None:
        self._cache = SettlingCache(tables.plain, gpu, share, policy)
        self.settle = self._cache.settle
        super().__init__(tables, gpu, self.settle)
        self._side_stream = SideStream(gpu)
        self._prefetches: list[Prefetch] = []  # oldest first
        self._lock = threading.Lock()  # guards `_prefetches`

    def describe(self) -> CacheInfo:
        return self._cache.describe()

    def prefetch(self, bags: Bags[Tensor]) -> None:
        """The side stream reads copies, so the caller may overwrite or free the batch at once."""
        tensors = _tensors_of(bags)
        copies = [tensor.clone() for tensor in tensors]
        copy = replace(bags, indices=copies[0], offsets=None if bags.offsets is None else copies[1])
        with self._lock:
            del self._prefetches[: 1 - MOST_PREFETCHES]
            self._cache.release_dropped(bags.indices)
            with self._side_stream.reading(copies):
                self._cache.is_settled = False
                ticket = self._cache.fetch(copy)
            if ticket:
                self._prefetches.append(Prefetch(ticket, tensors, _versions(tensors)))

    def look_up(self, bags: Bags[Tensor], has_backward: bool) -> tuple[Tensor, Ticket | None]:
        """Returns the result and, if there will be a backward and one was available, a ticket for use()."""
        ticket = self._claim(_tensors_of(bags))
        self._cache.release_dropped(bags.indices)
        self._cache.is_settled = False
        if has_backward and not ticket:
            ticket = self._cache.fetch(bags)
        self._cache.present(ticket, bags)
        result = look_up(self._cache.tables(), bags)
        if has_backward:
            return result, ticket
        self._cache.release(ticket, bags.indices)
        return result, None

    @contextmanager
    def use(
        self, ticket: Ticket | None, bags: Bags[Tensor], is_last: bool, *states: Sequence[Tensor]
    ) -> Iterator[NativeTables]:
        """Gives the tables, with any `states`, for calls on `bags`. The last use then releases the ticket."""
        self._cache.present(ticket, bags)
        self._cache.is_settled = False
        try:
            yield self._cache.tables(*map(for_kernels, states))
        finally:
            if is_last:
                self._cache.release(ticket, bags.indices)

    def _claim(self, tensors: list[Tensor]) -> Ticket | None:
        """Takes the ticket of this batch's prefetch, if any, and drops stale and expired prefetches."""
        claimed, kept = None, []
        with self._lock:
            for prefetch in self._prefetches:
                prefetch.age += 1
                is_of_batch = prefetch.is_of(tensors)
                if is_of_batch and not prefetch.is_unmodified():
                    continue
                if is_of_batch and not claimed:
                    claimed = prefetch.ticket
                elif prefetch.age < PREFETCH_LIFETIME:
                    kept.append(prefetch)
            self._prefetches = kept
        return claimed


class SideStream:
    """A stream for work that overlaps that of the current one."""

    def __init__(self, gpu: torch.device) -> None:
        self._stream = torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]

    @contextmanager
    def reading(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Makes the side stream current, for reading tensors that the caller's stream makes and may free."""
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        with torch.cuda.stream(self._stream):
            yield
        for tensor in tensors:
            tensor.record_stream(self._stream)


def can_cache(device: torch.device) -> bool:
    return device.type == "cuda"


def _tensors_of(bags: Bags[Tensor]) -> list[Tensor]:
    return [bags.indices] if bags.offsets is None else [bags.indices, cast(Tensor, bags.offsets)]


def _location(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _versions(tensors: list[Tensor]) -> list[int] | None:
    """Tensors that were made in inference mode do not count their writes."""
    return None if any(t.is_inference() for t in tensors) else [t._version for t in tensors]
