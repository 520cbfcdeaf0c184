"""Embedding tables on the card.

Tables of one dimension are slices of one matrix, a Group. kern sees the slices, and PyTorch and the ceiling
serve a whole group in one call.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import kern
from kit.cases import Format, Lookup
from kit.traffic import Batch, offsets_of

FLOAT_TYPES = {"f32": torch.float32, "f16": torch.float16}
BITS = {"f32": 32, "f16": 16, "q8": 8, "q4": 4, "q2": 2}
ROW_MULTIPLE = 64  # a table starts at such a row, which aligns it as an allocation of its own would be


def random_rows(format: Format, count: int, dim: int, device: torch.device) -> Tensor:
    """Values in about [-1, 1]. Packed rows are drawn as they are stored, without help from kern."""
    if format in FLOAT_TYPES:
        return torch.empty(count, dim, dtype=FLOAT_TYPES[format], device=device).uniform_(-1, 1)
    header = torch.empty(count, 2, dtype=torch.float32 if format == "q8" else torch.float16, device=device)
    header[:, 0].uniform_(1, 2).div_(2 ** BITS[format])  # the scale
    header[:, 1].uniform_(-1, -0.5)  # the bias
    code_bytes = dim * BITS[format] // 8
    rows = torch.empty(count, code_bytes + 2 * header.element_size(), dtype=torch.uint8, device=device)
    rows.random_()[:, code_bytes:] = header.view(torch.uint8)
    return rows


def kern_table(format: Format, arrays: dict[str, Any]) -> kern.Table:
    """`arrays` has the "rows", and the optimizer's state under kern.Table's names."""
    packed_format: Any = None if format in FLOAT_TYPES else format
    return kern.Table(format=packed_format, **arrays)


@dataclass
class GroupBatch:
    """The share of a batch that falls to one group."""

    positions: Tensor  # a mask over the batch's indices
    indices: Tensor  # rows of the group's matrix
    offsets: Tensor

    @cached_property
    def distinct(self) -> Tensor:
        """The rows that it names, in ascending order."""
        rows: Tensor = torch.unique(self.indices)
        return rows

    @cached_property
    def bags(self) -> Tensor:
        """The bag of each index."""
        return torch.repeat_interleave(self.offsets.diff())


class Group:
    def __init__(self, case: Lookup, dim: int, device: torch.device) -> None:
        shape = case.shape
        self.dim, self._batch = dim, shape.batch
        self.spans: dict[int, slice] = {}  # the rows of each of its tables
        count = 0
        for table in (table for table, width in enumerate(shape.dims) if width == dim):
            self.spans[table] = slice(count, count + shape.rows[table])
            count += -(-shape.rows[table] // ROW_MULTIPLE) * ROW_MULTIPLE
        starts = [self.spans[t].start if t in self.spans else -1 for t in range(len(shape.rows))]
        self._starts = torch.tensor(starts, device=device)

        self.rows = random_rows(case.format, count, dim, device)
        self.arrays = {"rows": self.rows}
        if case.work != "forward":
            for name, size in kern.Optimizer(case.optimizer).state_shapes(count, dim).items():
                self.arrays[name] = torch.rand(size, device=device)

    def share_of(self, batch: Batch) -> GroupBatch:
        starts = self._starts[batch.tables]
        positions = starts >= 0
        lengths = batch.offsets.diff().view(-1, self._batch)[self._starts >= 0]
        return GroupBatch(positions, (batch.indices + starts)[positions], offsets_of(lengths.reshape(-1)))


class Tables:
    def __init__(self, case: Lookup, device: torch.device) -> None:
        self._shape = case.shape
        by_dim = {dim: Group(case, dim, device) for dim in dict.fromkeys(case.shape.dims)}
        self.groups = list(by_dim.values())
        self.group_numbers = [list(by_dim).index(dim) for dim in case.shape.dims]
        self.arrays = [
            {name: array[by_dim[dim].spans[table]] for name, array in by_dim[dim].arrays.items()}
            for table, dim in enumerate(case.shape.dims)
        ]
        self.for_kern = [kern_table(case.format, arrays) for arrays in self.arrays]

    def by_sample(self, by_group: list[Tensor]) -> Tensor:
        """Turns a row for each bag of each group into kern's layout: a sample's tables side by side."""
        pieces: dict[int, Tensor] = {}
        for group, rows in zip(self.groups, by_group, strict=True):
            pieces.update(zip(group.spans, rows.view(-1, self._shape.batch, group.dim), strict=True))
        return torch.cat([pieces[table] for table in sorted(pieces)], dim=1)

    def by_group(self, by_sample: Tensor) -> list[Tensor]:
        """The reverse of by_sample()."""
        pieces = torch.split(by_sample, list(self._shape.dims), dim=1)
        return [torch.cat([pieces[table] for table in group.spans]) for group in self.groups]

    def checksum(self) -> Tensor:
        """Of every bit of every row and state."""
        arrays = (array for group in self.groups for array in group.arrays.values())
        return torch.stack([array.view(-1).view(torch.int64).sum() for array in arrays]).sum()
