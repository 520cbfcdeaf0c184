"""Embedding tables in a packed row format, for inference."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern._embedding import look_up
from kern._rows import pack_rows, row_bytes
from kern._tables import Preparation
from kern._types import BadIndices, Device, Pooling, RowFormat
from kern.torch import _memory
from kern.torch._checks import require_type
from kern.torch._embedding import EmbeddingBags
from kern.torch._library import is_traced
from kern.torch._lookup import Lookup, check_batch
from kern.torch._stand_in import as_fx_node
from kern.torch._state import Report, as_bytes, as_tensor

Range = Literal["min_max", "least_squares"]

_BLOCK_BYTES = 16 << 20


class QuantizedEmbeddingBags(Lookup):
    """EmbeddingBags whose `weights[t]` is a buffer from kern.pack_rows(). It refuses a backward.

    The constructor makes room for load_state_dict(). from_float() packs a trained module.
    """

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        format: RowFormat = "q8",
        *,
        feature_tables: Sequence[int] | None = None,
        pooling: Pooling = "sum",
        bad_indices: BadIndices = "fail",
        device: Device | None = None,
    ) -> None:
        super().__init__(tables, feature_tables, pooling, bad_indices)
        self.format = format
        self._preparation = Preparation((format,) * len(self.tables), tuple(dim for _, dim in self.tables))
        place = _memory.resolve(device)
        self.weights = BufferList(
            [_memory.zeros((rows, row_bytes(format, dim)), torch.uint8, place) for rows, dim in self.tables]
        )

    @classmethod
    def from_float(
        cls,
        module: EmbeddingBags,
        format: RowFormat = "q8",
        *,
        range: Range = "min_max",
        device: Device | None = None,
    ) -> Self:
        """`range` is as in kern.pack_rows(). The default device is the module's."""
        require_type("module", module, EmbeddingBags, ": see convert()")
        if tuple(table.shape for table in module.weights) != module.tables:
            raise ValueError("the module must hold all of its tables, and not shards of them")
        module._check_stamp()
        packed = cls(
            module.tables,
            format,
            feature_tables=module.feature_tables,
            pooling=module.pooling,
            bad_indices=module.bad_indices,
            device=next(module.parameters()).device if device is None else device,
        )
        packed._pack(module.weights, range)
        return packed.train(module.training)

    def forward(
        self, indices: Tensor, offsets: Tensor | None = None, sample_weights: Tensor | None = None
    ) -> Tensor:
        if is_scripting():
            return self._look_up_in_graph(self.weights.in_script(), indices, offsets, sample_weights)
        else:
            if isinstance(indices, fx.Proxy):
                return as_fx_node(self, indices, offsets, sample_weights)
            check_batch(indices, offsets, sample_weights)
            if is_traced(indices) or needs_gradient(sample_weights):
                return self._look_up_in_graph(self.weights.as_list(), indices, offsets, sample_weights)
            weights = None if sample_weights is None else sample_weights.float()
            return look_up(self._preparation.of(tuple(self.weights)), self._bags(indices, offsets, weights))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format!r}"

    def _look_up_in_graph(
        self, tables: list[Tensor], indices: Tensor, offsets: Tensor | None, sample_weights: Tensor | None
    ) -> Tensor:
        weights = None if sample_weights is None else sample_weights.float()
        dims, features = [shape[1] for shape in self.tables], list(self.feature_tables)
        result: Tensor = torch.ops.kern.lookup(
            tables,
            self.format,
            dims,
            indices,
            offsets,
            weights,
            features,
            self.pooling,
            self.bad_indices,
            weights,
        )
        return result

    def _pack(self, tables: Sequence[Tensor], range: Range) -> None:
        for packed, table in zip(self.weights, tables, strict=True):
            pack_into(packed, table, self.format, range)

    # Some formats have rows of the same size, so the shapes alone would let a wrong one load.
    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[prefix + "format"] = as_tensor(self.format.encode())

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        saved = report.take(state_dict, prefix + "format")
        if saved is not None and (format := as_bytes(saved).decode()) != self.format:
            raise RuntimeError(
                f"{prefix}weights were saved as {format!r}, but the module has {self.format!r}"
            )


def pack_into(packed: Tensor, table: Tensor, format: RowFormat, range: Range) -> None:
    """Packs a block of rows at a time, so that a large table is not held twice."""
    if table.is_meta:
        return
    rows = max(1, _BLOCK_BYTES // packed.shape[1])
    for first in builtins.range(0, len(table), rows):
        try:
            packed[first : first + rows] = pack_rows(
                table.detach()[first : first + rows], format, range=range
            )
        except ValueError as error:
            if first > 0:
                error.add_note(f"rows are counted from row {first} of the table")
            raise


def needs_gradient(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad and torch.is_grad_enabled()


class BufferList(nn.Module):
    """Tables as buffers, named by their positions."""

    def __init__(self, tables: Sequence[Tensor]) -> None:
        super().__init__()
        for position, table in enumerate(tables):
            self.register_buffer(str(position), table)

    def as_list(self) -> list[Tensor]:
        """For code that is compiled: PyTorch 2.8 cannot trace list() of a module."""
        return list(self._buffers.values())  # type: ignore[arg-type]

    def in_script(self) -> list[Tensor]:
        return [table for _, table in self.named_buffers()]

    def __len__(self) -> int:
        return len(self._buffers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._buffers.values())

    def __getitem__(self, position: int) -> Tensor:
        return self.as_list()[position]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return super()._apply(_memory.keeping_huge_pages(fn), recurse)  # type: ignore[no-untyped-call]
