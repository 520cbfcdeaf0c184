"""Moving rows and blocks of columns between matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.torch._library import define, refuse_tangents
from kern.torch.functional._function import define_function, no_second_derivative

# ---- Rows ----


def _keep_indices(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.rows = inputs[0].shape[0]


_select: Callable[..., Tensor] = define_function(
    "rows_select(Tensor table, Tensor indices) -> Tensor",
    lambda table, indices: _native.rows_select([table], [indices], None, None)[0],
    lambda table, indices: table.new_empty(indices.numel(), *table.shape[1:]),
    setup_context=_keep_indices,
    backward=lambda ctx, gradient: (_sum_copies(gradient, *ctx.saved_tensors, ctx.rows), None),
)
_sum_copies: Callable[..., Tensor] = define_function(
    "rows_select_backward(Tensor gradient, Tensor indices, SymInt rows) -> Tensor",
    lambda gradient, indices, rows: _native.rows_select([gradient], [indices], [rows], None)[0],
    lambda gradient, indices, rows: gradient.new_empty(rows, *gradient.shape[1:]),
    backward=no_second_derivative,
)


def rows_select(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, whose gradient has the same bits on every device and in every run."""
    return _select(table, indices)


# ---- Columns ----


def _keep_order(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, widths, permutation, inverse = inputs
    ctx.way_back = list(widths), list(permutation), not inverse


_permute: Callable[..., Tensor] = define_function(
    "columns_permute(Tensor x, int[] widths, int[] permutation, bool inverse) -> Tensor",
    lambda x, widths, permutation, inverse: _native.columns_permute(
        x, widths, "lengths", permutation, inverse, None
    ),
    lambda x, *_: x.new_empty(x.shape),
    setup_context=_keep_order,
    backward=lambda ctx, gradient: (_permute(gradient, *ctx.way_back), None, None, None),
)


def columns_permute(
    x: Tensor, widths: Sequence[int], permutation: Sequence[int], *, inverse: bool = False
) -> Tensor:
    """kern.columns_permute()."""
    return _permute(x, widths, permutation, inverse)


def _keep_moves(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    matrices, moves, _, inverse = inputs
    ctx.way_back = moves, [matrix.shape[1] for matrix in matrices], not inverse


# define_function() takes no list of tensors.
define(
    "columns_regroup(Tensor[] matrices, SymInt[] moves, SymInt[] widths, bool inverse) -> Tensor[]",
    lambda matrices, moves, widths, inverse: list(
        _native.columns_regroup(matrices, moves, 5, widths, inverse, None)
    ),
    lambda matrices, moves, widths, inverse: [matrices[0].new_empty(matrices[0].shape[0], w) for w in widths],
    setup_context=_keep_moves,
    backward=lambda ctx, gradients: (
        torch.ops.kern.columns_regroup(gradients, *ctx.way_back),
        None,
        None,
        None,
    ),
)


def columns_regroup(
    matrices: Sequence[Tensor], moves: Sequence[tuple[int, int, int, int, int]], widths: Sequence[int]
) -> list[Tensor]:
    """kern.columns_regroup(). For a gradient, any two moves must read the same columns or none in common."""
    if any(len(move) != 5 for move in moves):
        raise ValueError("each move must have 5 integers")
    refuse_tangents("columns_regroup", *matrices)
    made: list[Tensor] = torch.ops.kern.columns_regroup(
        list(matrices), [n for move in moves for n in move], list(widths), False
    )
    return made


def columns_concat(matrices: Sequence[Tensor]) -> Tensor:
    """Sets matrices side by side."""
    widths = [matrix.shape[1] for matrix in matrices]
    starts = list(accumulate(widths, initial=0))
    return columns_regroup(
        matrices, [(k, 0, 0, starts[k], width) for k, width in enumerate(widths)], starts[-1:]
    )[0]
