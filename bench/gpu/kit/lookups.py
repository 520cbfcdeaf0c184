"""Forwards, backwards and cached steps: their data, kern's calls, and the CPU's results."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import kern
from kit import bundle, ceilings
from kit.card import Card, download
from kit.cases import Lookup
from kit.clock import Call
from kit.tables import BITS, FLOAT_TYPES, GroupBatch, Tables, kern_table
from kit.traffic import draw_batch
from kit.workload import CHECKED_TURN, Contender, Mismatch

RATE, EPSILON = 0.05, 1e-8
# A ring of batches holds about so many lookups, whose rows far outsize L2.
RING_LOOKUPS, SHORTEST_RING, LONGEST_RING = 1 << 23, 4, 64

# Gives pairs of a contender's own copy of some rows or state, and the original in Tables.
Copies = Callable[[], Iterable[tuple[Tensor, Tensor]]]


class Lookups:
    """The tables and batches of a case, which all its contenders share."""

    def __init__(self, card: Card, case: Lookup) -> None:
        if bundle.IS_REHEARSAL:
            case = replace(case, shape=case.shape.shrunk())
        self.card, self.case, shape = card, case, case.shape
        self.looks_up, self.trains = case.work != "backward", case.work != "forward"
        self.tables = Tables(case, card.device)
        # The peers round to nearest, and expected() renumbers the rows, which would change stochastic noise.
        self.optimizer = kern.Optimizer(case.optimizer, epsilon=EPSILON, rounding="nearest")

        ring = RING_LOOKUPS // (shape.batch * sum(shape.lengths))
        self.ring = 2 if bundle.IS_REHEARSAL else max(SHORTEST_RING, min(ring, LONGEST_RING))
        self.batches = [draw_batch(shape, case.skew, card.device) for _ in range(1 + self.ring)]
        self._bags = [kern.Bags(batch.indices, batch.offsets) for batch in self.batches]
        self._checked = [group.share_of(self.batches[CHECKED_TURN]) for group in self.tables.groups]
        self._initial = self._checked_rows() if self.trains else []

    @cached_property
    def gradient(self) -> Tensor:
        shape = self.case.shape
        return torch.empty(shape.batch, sum(shape.dims), device=self.card.device).uniform_(-1, 1)

    @cached_property
    def shares(self) -> list[list[GroupBatch]]:
        """For each batch, each group's share of it."""
        return [[group.share_of(batch) for group in self.tables.groups] for batch in self.batches]

    def batch_of(self, turn: int) -> int:
        return turn if turn == CHECKED_TURN else 1 + turn % self.ring

    def counted_bytes(self) -> float:
        """As FBGEMM counts them: B * sum(D) * (output size + L * weight size), and twice that backward."""
        shape, bits = self.case.shape, BITS[self.case.format]
        output_bits = BITS[self.case.output]
        sample_bits = sum(
            d * (output_bits + n * bits) for d, n in zip(shape.dims, shape.lengths, strict=True)
        )
        return (self.looks_up + 2 * self.trains) * shape.batch * sample_bits / 8

    # ---- Results ----

    def _checked_arrays(self) -> list[tuple[Tensor, Tensor]]:
        """Each matrix of rows or state, with the rows of it that the checked batch names."""
        pairs = zip(self.tables.groups, self._checked, strict=True)
        return [(array, share.distinct) for group, share in pairs for array in group.arrays.values()]

    def _checked_rows(self) -> list[Tensor]:
        return [array[rows] for array, rows in self._checked_arrays()]

    def _restore_checked_rows(self) -> Tensor:
        for (array, rows), initial in zip(self._checked_arrays(), self._initial, strict=True):
            array[rows] = initial
        return self.tables.checksum()

    def outputs_of(self, call: Callable[[int], Any], copies: Copies = tuple) -> list[Tensor]:
        """The forward's output, if the case has one, and then the rows and state that it trained."""
        before = self._restore_checked_rows() if self.trains else None
        for own, original in copies():
            own.copy_(original)
        pooled = call(CHECKED_TURN)
        self.card.synchronize()
        outputs: list[Tensor] = [pooled] if self.looks_up else []
        if before is not None:
            for own, original in copies():
                original.copy_(own)
            outputs += self._checked_rows()
            if not torch.equal(self._restore_checked_rows(), before):
                raise Mismatch("rows that the batch does not name have changed")
        return outputs

    def expected(self) -> list[Tensor]:
        """The CPU gets only the rows that the batch names, which changes no bit of the results."""
        batch, groups = self.batches[CHECKED_TURN], self.tables.groups
        indices = torch.empty_like(batch.indices)
        for share in self._checked:
            indices[share.positions] = torch.searchsorted(share.distinct, share.indices)
        rows = map(download, self._initial or self._checked_rows())
        arrays = [{name: next(rows) for name in group.arrays} for group in groups]
        tables = [kern_table(self.case.format, of_group) for of_group in arrays]
        bags = kern.Bags(download(indices), download(batch.offsets), feature_tables=self.tables.group_numbers)
        pooled = self._work(tables, bags, download(self.gradient) if self.trains else None)
        trained = [array for of_group in arrays for array in of_group.values()]
        return [self.card.upload(array) for array in [pooled] * self.looks_up + trained * self.trains]

    # ---- Contenders ----

    def _work(self, tables: list[kern.Table], bags: kern.Bags[Any], gradient: Any) -> Any:
        output_type = FLOAT_TYPES[self.case.output]
        pooled = kern.embedding_forward(tables, bags, dtype=output_type) if self.looks_up else None
        if self.trains:
            kern.embedding_update(tables, bags, gradient, RATE, self.optimizer, step=1)
        return pooled

    def on_card(self) -> Contender:
        """kern, on tables in the card's memory."""
        gradient = self.gradient if self.trains else None

        def call(turn: int) -> Any:
            return self._work(self.tables.for_kern, self._bags[self.batch_of(turn)], gradient)

        return Contender(call, partial(self.outputs_of, call))

    def ceilings(self) -> dict[str, Call]:
        """A forward reads the row of each lookup and writes the output. A backward reads the gradient, and
        reads and writes each distinct row once."""
        shape, groups = self.case.shape, self.tables.groups
        passes: list[list[ceilings.Pass]] = [[] for _ in self.batches]
        output_type = FLOAT_TYPES[self.case.output]
        output = torch.empty(shape.batch, sum(shape.dims), dtype=output_type, device=self.card.device)
        for of_batch, shares in zip(passes, self.shares, strict=True):
            pairs = list(zip(groups, shares, strict=True))
            if self.looks_up:
                of_batch.append(ceilings.gather(self.card, [(g.rows, s.indices) for g, s in pairs], output))
            if self.trains:
                distinct = [(g.rows, s.distinct) for g, s in pairs]
                of_batch.append(ceilings.rewrite(self.card, distinct, self.gradient))
        return ceilings.variants(lambda turn: passes[self.batch_of(turn)])
