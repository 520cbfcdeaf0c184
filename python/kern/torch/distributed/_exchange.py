"""The all-to-all exchange of a sharded forward.

Each rank sends the others a header, then the bags that they serve, then the bags' factors if there are any.
After its own lookup, it sends the resulting rows back.
"""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from kern.torch.distributed._group import Group, require_same
from kern.torch.distributed._routes import Parts, Routes


class Mode(NamedTuple):
    """The settings that decide which collectives follow, and so must be the same on all ranks."""

    grad_enabled: bool = False
    training: bool = False
    tables_require_grad: bool = False
    has_sample_weights: bool = False
    sample_weights_require_grad: bool = False


class Exchange:
    """One forward's messages. All ranks must call the same methods in the same order."""

    def __init__(
        self, group: Group, routes: Routes, parts: Parts | Exception, mode: Mode, device: torch.device
    ) -> None:
        """Exchanges the headers. If any rank has an exception for its parts, all raise it."""
        # A header is [failed, number of indices for the receiver, batch size, *mode].
        if isinstance(parts, Exception):
            error, headers = parts, [[True, 0, 0, *mode]] * group.size
        else:
            error, headers = None, [[False, count, parts.batch, *mode] for count in parts.counts]
            self.parts = parts
        one_each = [1] * group.size
        received = group.all_to_all(torch.tensor(headers, device=device), one_each, one_each)
        failures, self.counts, batches, *modes = received.T.tolist()
        if any(failures):
            group.raise_together(error)
        for name, values in zip(Mode._fields, modes, strict=True):
            require_same(name, [bool(value) for value in values])
        self.group, self.routes = group, routes
        self.batch: int = max(batches)  # every rank's batch is padded to this size with empty bags

    def send_bags(self) -> tuple[Tensor, Tensor]:
        """Returns the indices and offsets for this rank to look up: rank 0's bags, then rank 1's, etc."""
        bags = [len(served) * self.batch for served in self.routes.served]
        lengths = pad(self.parts.lengths, (0, self.batch - self.parts.batch)).flatten()
        pairs = zip(
            lengths.split_with_sizes(bags),
            self.parts.indices.split_with_sizes(self.parts.counts),
            strict=True,
        )
        own_bags = bags[self.group.rank]
        message = self.group.all_to_all(
            torch.cat([*chain(*pairs)]),
            [sum(sizes) for sizes in zip(bags, self.parts.counts, strict=True)],
            [own_bags + count for count in self.counts],
        )
        pieces = message.split_with_sizes([size for count in self.counts for size in (own_bags, count)])
        return torch.cat(pieces[1::2]), pad(torch.cat(pieces[::2]).cumsum(0), (1, 0))

    def send_factors(self, factors: Tensor) -> Tensor:
        """Sends each index's factor to its rank. The backward undoes the averaging in return_rows(), so that
        the factors get the gradient of the caller's own loss, as DDP expects.
        """
        sent = factors[self.parts.positions]
        return self.group.differentiable_all_to_all(
            sent, self.parts.counts, self.counts, scale=self.group.size
        )

    def return_pooled(self, sums: Tensor) -> Tensor:
        widths, ranks = self.routes.widths, self.group.size
        by_rank = sums.view(self.batch, ranks, widths[self.group.rank]).transpose(0, 1)
        sizes = [self.batch * width for width in widths]
        received = self.return_rows(by_rank.flatten(), [sizes[self.group.rank]] * ranks, sizes)
        parts = zip(received.split_with_sizes(sizes), widths, strict=True)
        return self.routes.join([part.view(self.batch, width)[: self.parts.batch] for part, width in parts])

    def return_unpooled(self, rows: Tensor, index_count: int) -> Tensor:
        widest = max(self.routes.dims)
        received = self.return_rows(pad(rows, (0, widest - rows.shape[1])), self.counts, self.parts.counts)
        result = received.new_zeros(index_count, widest)
        result[self.parts.positions] = received
        return result

    def return_rows(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Sends rows back to the ranks that asked. The backward averages their gradient over the ranks."""
        return self.group.differentiable_all_to_all(rows, sent, received, scale=1 / self.group.size)
