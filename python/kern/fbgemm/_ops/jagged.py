"""Operators between jagged arrays and padded dense ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, define_composite, dynamic_size, no_second_derivative

# ---- Padding ----


def _to_padded(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[int], padding_value: float = 0.0
) -> Tensor:
    """Pads the innermost jagged dimension first. Its padded segments are then the values of the next."""
    if len(offsets) != len(max_lengths) or not offsets:
        raise ValueError(
            f"offsets and max_lengths need one item for each jagged dimension, but have {len(offsets)} and "
            f"{len(max_lengths)}"
        )
    for level in range(len(offsets) - 1, -1, -1):
        values = _native.jagged_to_dense(
            values, offsets[level], "offsets", max_lengths[level], None, padding_value, None
        )
    return values


def _fake_padded(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[int], padding_value: float = 0.0
) -> Tensor:
    return values.new_empty(offsets[0].numel() - 1, *max_lengths, *values.shape[1:])


def _keep_offsets(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1])
    ctx.shape = inputs[0].shape


def _padding_backward(ctx: Any, gradient: Tensor) -> Any:
    return torch.ops.fbgemm.dense_to_jagged_forward(gradient, list(ctx.saved_tensors), ctx.shape[0])


define(
    "jagged_to_padded_dense(Tensor values, Tensor[] offsets, SymInt[] max_lengths, "
    "float padding_value=0.) -> Tensor",
    _to_padded,
    _fake_padded,
    setup_context=_keep_offsets,
    backward=_padding_backward,
)
define_composite(
    "jagged_1d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length, "
    "int padding_value) -> Tensor",
    lambda values, offsets, max_sequence_length, padding_value: torch.ops.fbgemm.jagged_to_padded_dense(
        values, [offsets], [max_sequence_length], padding_value
    ),
)
define_composite(
    "jagged_2d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length) -> Tensor",
    lambda values, offsets, max_sequence_length: torch.ops.fbgemm.jagged_to_padded_dense(
        values, [offsets], [max_sequence_length]
    ),
)

# ---- Removing the padding ----


def _from_padded(dense: Tensor, x_offsets: Sequence[Tensor], total_L: int | None = None) -> Tensor:
    if not 0 < len(x_offsets) < dense.ndim:
        raise ValueError(f"dense has {dense.ndim} dimensions, so {len(x_offsets)} of them cannot be jagged")
    for level in range(len(x_offsets) - 1):
        dense = _native.dense_to_jagged(
            dense, x_offsets[level], "offsets", None, len(x_offsets[level + 1]) - 1, None
        )
    count = int(x_offsets[-1][-1]) if total_L is None else total_L
    return _native.dense_to_jagged(dense, x_offsets[-1], "offsets", None, count, None)


def _fake_unpadded(dense: Tensor, x_offsets: Sequence[Tensor], total_L: int | None = None) -> Tensor:
    return dense.new_empty(dynamic_size() if total_L is None else total_L, *dense.shape[len(x_offsets) + 1 :])


def _unpadding_backward(ctx: Any, gradient: Tensor) -> Any:
    offsets = list(ctx.saved_tensors)
    return torch.ops.fbgemm.jagged_to_padded_dense(gradient, offsets, list(ctx.shape[1 : len(offsets) + 1]))


define(
    "dense_to_jagged_forward(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> Tensor",
    _from_padded,
    _fake_unpadded,
    setup_context=_keep_offsets,
    backward=_unpadding_backward,
)
define_composite(
    "dense_to_jagged(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> (Tensor, Tensor[])",
    lambda dense, x_offsets, total_L=None: (
        torch.ops.fbgemm.dense_to_jagged_forward(dense, x_offsets, total_L),
        list(x_offsets),
    ),
)

# ---- A vector times each segment ----


def _fake_product(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    segments = a_offsets.numel() - 1
    heads = v.shape[0] // segments if segments else 1
    return v.new_empty(v.shape[0], a_values.shape[1] // heads)


def _product_gradients(
    grad_output: Tensor, v: Tensor, a_values: Tensor, a_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    of_values, of_vectors = _native.jagged_product_backward(
        a_values, a_offsets, "offsets", v, grad_output, None
    )
    return of_vectors, of_values


define(
    "batched_dense_vec_jagged_2d_mul(Tensor v, Tensor a_values, Tensor a_offsets) -> Tensor",
    lambda v, a_values, a_offsets: _native.jagged_product(a_values, a_offsets, "offsets", v, None),
    _fake_product,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    backward=lambda ctx, gradient: torch.ops.fbgemm.batched_dense_vec_jagged_2d_mul_backward(
        gradient, *ctx.saved_tensors
    ),
)
define(
    "batched_dense_vec_jagged_2d_mul_backward(Tensor grad_output, Tensor v, Tensor a_values, "
    "Tensor a_offsets) "
    "-> (Tensor, Tensor)",
    _product_gradients,
    lambda grad_output, v, a_values, a_offsets: (v.new_empty(v.shape), a_values.new_empty(a_values.shape)),
    backward=no_second_derivative,
)
