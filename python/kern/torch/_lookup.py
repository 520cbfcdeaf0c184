"""What float and quantized tables have in common: their layout, and the lookup that trains nothing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern._embedding import Bags, embedding_forward
from kern._tables import Table
from kern._types import BadIndices, Pooling, RowFormat
from kern.torch._checks import require_choice, require_type
from kern.torch._library import define, is_traced, refuse_tangents
from kern.torch._state import Versioned


class Lookup(Versioned):
    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        feature_tables: Sequence[int] | None,
        pooling: Pooling,
        bad_indices: BadIndices,
    ) -> None:
        super().__init__()
        try:
            self.tables = tuple((operator.index(rows), operator.index(dim)) for rows, dim in tables)
        except (TypeError, ValueError):
            raise TypeError(f"tables must be a list of (rows, dim) pairs, not {tables!r:.80}") from None
        every = range(len(self.tables))
        self.feature_tables = tuple(map(operator.index, every if feature_tables is None else feature_tables))
        self.pooling = pooling
        self.bad_indices = bad_indices
        if not self.feature_tables:
            raise ValueError("there must be at least one table and one feature")
        if any(rows < 0 or dim < 1 for rows, dim in self.tables):
            raise ValueError(f"tables must be (rows, dim) with rows >= 0 and dim >= 1, not {self.tables}")
        if any(table not in every for table in self.feature_tables):
            raise ValueError(f"feature_tables is {self.feature_tables}, but there are {len(every)} tables")
        require_choice("pooling", pooling, Pooling)
        require_choice("bad_indices", bad_indices, BadIndices)

    def extra_repr(self) -> str:
        return f"tables={list(self.tables)}, features={len(self.feature_tables)}, pooling={self.pooling!r}"

    def _bags(self, indices: Tensor, offsets: Tensor | None, sample_weights: Tensor | None) -> Bags[Tensor]:
        return Bags(
            indices,
            offsets,
            sample_weights=sample_weights,
            feature_tables=self.feature_tables,
            pooling=self.pooling,
            bad_indices=self.bad_indices,
        )

    def _read_in_graph(
        self,
        tables: list[Tensor],
        format: RowFormat | None,
        indices: Tensor,
        offsets: Tensor | None,
        sample_weights: Tensor | None,
        untrained: Tensor | None = None,
    ) -> Tensor:
        """A lookup without a backward. A backward that is after the gradient of `untrained` is refused."""
        dims = [dim for _, dim in self.tables]
        bags = indices, offsets, sample_weights, self.feature_tables, self.pooling, self.bad_indices
        result: Tensor = torch.ops.kern.lookup(tables, format, dims, *bags, untrained)
        return result


def check_batch(indices: Tensor, offsets: Tensor | None, sample_weights: Tensor | None) -> None:
    """Checks what cannot be left to kern, because PyTorch would trip over it first."""
    if type(indices) is not Tensor:
        require_type("indices", indices, Tensor)
    if offsets is not None and type(offsets) is not Tensor:
        require_type("offsets", offsets, Tensor)
    if sample_weights is not None:
        require_type("sample_weights", sample_weights, Tensor)
        refuse_tangents("a lookup", sample_weights)
        # A graph would keep only this comparison's outcome. Its operator compares the shapes at each call.
        if not is_traced(indices) and sample_weights.shape != indices.shape:
            raise ValueError(
                f"sample_weights must have the shape of indices, {tuple(indices.shape)}, "
                f"not {tuple(sample_weights.shape)}"
            )


def new_result(indices: Tensor, offsets: Tensor | None, feature_dims: Sequence[int], pooling: str) -> Tensor:
    """An empty tensor with the shape of a lookup's result."""
    if pooling == "none":
        return indices.new_empty((indices.numel(), max(feature_dims)), dtype=torch.float32)
    bags = indices.shape[0] if offsets is None else offsets.shape[0] - 1
    return indices.new_empty((bags // len(feature_dims), sum(feature_dims)), dtype=torch.float32)


def _lookup(
    tables: list[Tensor],
    format: RowFormat | None,
    dims: Sequence[int],
    indices: Tensor,
    offsets: Tensor | None,
    sample_weights: Tensor | None,
    feature_tables: Sequence[int],
    pooling: Pooling,
    bad_indices: BadIndices,
    untrained: Tensor | None = None,
) -> Tensor:
    bags = Bags(
        indices,
        offsets,
        sample_weights=sample_weights,
        feature_tables=feature_tables,
        pooling=pooling,
        bad_indices=bad_indices,
    )
    if format is None:
        return embedding_forward(tables, bags)
    return embedding_forward([Table(t, format, dim=dim) for t, dim in zip(tables, dims, strict=True)], bags)


def _fake_lookup(*args: Any) -> Tensor:
    _, _, dims, indices, offsets, _, feature_tables, pooling, *_ = args
    return new_result(indices, offsets, [dims[table] for table in feature_tables], pooling)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    if (untrained := inputs[-1]) is None:
        ctx.mark_non_differentiable(output)
    else:
        ctx.table_count, ctx.shape, ctx.dtype = len(inputs[0]), untrained.shape, untrained.dtype


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """The refusal is an operator, so that a compiler can build the backward of a graph that only serves."""
    refusal = torch.ops.kern.refuse_backward(gradient).to(ctx.dtype).expand(ctx.shape)
    return [None] * ctx.table_count, *[None] * 8, refusal


def _refuse_backward(gradient: Tensor) -> Tensor:
    raise NotImplementedError(
        "an exported EmbeddingBags looks up, but has no backward: train the module itself, or freeze it with "
        "requires_grad_(False) before the export. Nor do the sample_weights of a QuantizedEmbeddingBags get "
        "a gradient: detach them"
    )


define(
    "refuse_backward(Tensor gradient) -> Tensor", _refuse_backward, lambda gradient: gradient.new_empty(())
)
define(
    "lookup(Tensor[] tables, str? format, int[] dims, Tensor indices, Tensor? offsets, "
    "Tensor? sample_weights, int[] feature_tables, str pooling, str bad_indices, "
    "Tensor? untrained=None) -> Tensor",
    _lookup,
    _fake_lookup,
    setup_context=_setup_context,
    backward=_backward,
)
