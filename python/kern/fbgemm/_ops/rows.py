"""Operators that select rows from several matrices at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, no_second_derivative

# ---- From a list of tensors ----


def select_rows(input_group: Sequence[Tensor], indices_group: Sequence[Tensor]) -> list[Tensor]:
    if input_group and input_group[0].itemsize == 1:  # kern's rows have elements of 2 bytes or more
        return [x.index_select(0, indices) for x, indices in zip(input_group, indices_group, strict=True)]
    return list(_native.rows_select(input_group, indices_group, None, None))


def _fake_rows(arrays: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
    return [x.new_empty(count, *x.shape[1:]) for x, count in zip(arrays, counts, strict=True)]


def _keep_group(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[1])
    ctx.rows = [x.shape[0] for x in inputs[0]]


define(
    "group_index_select_dim0(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]",
    select_rows,
    lambda input_group, indices_group: _fake_rows(input_group, [x.numel() for x in indices_group]),
    setup_context=_keep_group,
    backward=lambda ctx, given: torch.ops.fbgemm._group_index_select_backward(
        given, list(ctx.saved_tensors), ctx.rows
    ),
)
define(
    "_group_index_select_backward(Tensor[] gradients, Tensor[] indices, SymInt[] rows) -> Tensor[]",
    lambda gradients, indices, rows: list(_native.rows_select(gradients, indices, rows, None)),
    lambda gradients, indices, rows: _fake_rows(gradients, rows),
    backward=no_second_derivative,
)

# ---- From matrices that follow each other in one vector ----


def _select_from_vector(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Sequence[int],
    input_rows: Sequence[int],
    input_columns: Sequence[int],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    return _native.rows_select_flat(
        inputs, indices, input_num_indices, input_rows, input_columns, permute_output_dim_0_1, False
    )


def _fake_vector(like: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
    return like.new_empty(sum(r * c for r, c in zip(rows, columns, strict=True)))


def _keep_sizes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.shape, ctx.sizes = inputs[0].shape, (*map(list, inputs[2:5]), inputs[5])


def _vector_backward(ctx: Any, gradient: Tensor) -> Any:
    flat = torch.ops.fbgemm._batch_index_select_backward(gradient, *ctx.saved_tensors, *ctx.sizes)
    return flat if len(ctx.shape) == 1 else flat.view(ctx.shape)


define(
    "batch_index_select_dim0(Tensor inputs, Tensor indices, SymInt[] input_num_indices, SymInt[] input_rows, "
    "SymInt[] input_columns, bool permute_output_dim_0_1=False) -> Tensor",
    _select_from_vector,
    lambda inputs, indices, counts, rows, columns, *_: _fake_vector(inputs, counts, columns),
    setup_context=_keep_sizes,
    backward=_vector_backward,
)
define(
    "_batch_index_select_backward(Tensor gradient, Tensor indices, SymInt[] counts, SymInt[] rows, "
    "SymInt[] columns, bool side_by_side) -> Tensor",
    lambda gradient, indices, counts, rows, columns, side_by_side: _native.rows_select_flat(
        gradient, indices, counts, rows, columns, side_by_side, True
    ),
    lambda gradient, indices, counts, rows, columns, side_by_side: _fake_vector(gradient, rows, columns),
    backward=no_second_derivative,
)
