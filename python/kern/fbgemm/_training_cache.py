"""kern's cache of rows, for a module that has MANAGED_CACHING tables."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Sequence

import torch
from torch import Tensor

from kern._cache import Ticket
from kern._embedding import Bags
from kern._types import CachePolicy
from kern.torch._cached import MOST_PREFETCHES, Prefetch, SettlingCache, _versions

SLOTS_IN_SET = 32
_BYTES_BESIDE_ROW = 13 + 15  # a slot's bookkeeping, and the most that rounding adds to its row


class RowCache(SettlingCache):
    """The module settles it before PyTorch reaches the tables: see _watched.py.

    An extension, such as kern's own functions with `out=`, can still write past it. The version of the
    tables' buffer shows that afterwards.
    """

    def __init__(
        self,
        tables: Sequence[Tensor],
        uncached: Container[int],
        flat: Tensor,
        share: float,
        policy: CachePolicy,
    ) -> None:
        super().__init__(tables, flat.device, share, policy, uncached)
        self._flat, self._version = flat, _versions([flat])
        self._prefetches: deque[Prefetch] = deque(maxlen=MOST_PREFETCHES)

    def prefetch(self, bags: Bags[Tensor]) -> None:
        """Fetches on the current stream, which TorchRec's pipeline has made a side stream."""
        self._begin_use()
        self.release_dropped(bags.indices)
        if ticket := self.fetch(bags):
            self._prefetches.append(Prefetch(ticket, [bags.indices], _versions([bags.indices])))

    def begin_lookup(self, bags: Bags[Tensor], has_backward: bool) -> Ticket | None:
        """Returns the ticket that holds the batch's rows, if it was prefetched or needs one."""
        self._begin_use()
        ticket = self._claim(bags.indices)
        self.release_dropped(bags.indices)
        if has_backward and not ticket:
            ticket = self.fetch(bags)
        self.present(ticket, bags)
        return ticket

    def begin_backward(self, ticket: Ticket | None, bags: Bags[Tensor]) -> None:
        self._begin_use()
        self.present(ticket, bags)

    def settle(self) -> None:
        self._refuse_unseen_write()
        super().settle()

    def reset(self) -> None:
        """Forgets every row. It keeps their updates, unless the tables have been overwritten since."""
        if self._has_unseen_write():
            self.invalidate()
            self.is_settled = True
        self.settle()

    def _claim(self, indices: Tensor) -> Ticket | None:
        """TorchRec computes the offsets anew for the forward, so only the indices tell a batch.

        The kernel refuses a ticket if other offsets put an index in another table.
        """
        for prefetch in list(self._prefetches):
            if prefetch.is_of([indices]):
                while self._prefetches.popleft() is not prefetch:
                    pass  # the pipeline has skipped that batch
                return prefetch.ticket if prefetch.is_unmodified() else None
        return None

    def _begin_use(self) -> None:
        self._refuse_unseen_write()
        self.is_settled, self._version = False, _versions([self._flat])

    def _has_unseen_write(self) -> bool:
        return not self.is_settled and self._version != _versions([self._flat])

    def _refuse_unseen_write(self) -> None:
        if self._has_unseen_write():
            raise RuntimeError(
                "cached tables were written while the cache held rows of theirs: call flush() before such a "
                "write, or reset_cache_states() now, which drops the updates that only the cache has"
            )


def share_that_fits(tables: Sequence[Tensor], reserved_bytes: float) -> float:
    """The largest share of the tables' rows that leaves so much of their GPU's memory free."""
    if not tables[0].is_cuda:
        return 1.0
    room = torch.cuda.mem_get_info(tables[0].device)[0] - reserved_bytes
    if room <= 0:
        raise MemoryError(f"cache_reserved_memory={reserved_bytes} leaves no room for a cache")
    slot_bytes = max(table.shape[1] * table.element_size() for table in tables) + _BYTES_BESIDE_ROW
    return min(room / slot_bytes / sum(map(len, tables)), 1.0)
