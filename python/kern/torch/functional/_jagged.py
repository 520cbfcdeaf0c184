"""Jagged arrays as their values and offsets. Gradients flow to the values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.torch.functional._function import define_function, no_second_derivative

# ---- Padding ----


def _keep_offsets(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.shape = inputs[0].shape


_to_dense: Callable[..., Tensor] = define_function(
    "jagged_to_dense(Tensor values, Tensor offsets, SymInt width, float padding) -> Tensor",
    lambda values, offsets, width, padding: _native.jagged_to_dense(
        values, offsets, "offsets", width, None, padding, None
    ),
    lambda values, offsets, width, padding: values.new_empty(offsets.numel() - 1, width, *values.shape[1:]),
    setup_context=_keep_offsets,
    backward=lambda ctx, gradient: (_to_jagged(gradient, *ctx.saved_tensors, ctx.shape[0]), None, None, None),
)
_to_jagged: Callable[..., Tensor] = define_function(
    "dense_to_jagged(Tensor dense, Tensor offsets, SymInt count) -> Tensor",
    lambda dense, offsets, count: _native.dense_to_jagged(dense, offsets, "offsets", None, count, None),
    lambda dense, offsets, count: dense.new_empty(count, *dense.shape[2:]),
    setup_context=_keep_offsets,
    backward=lambda ctx, gradient: (_to_dense(gradient, *ctx.saved_tensors, ctx.shape[1], 0.0), None, None),
)


def jagged_to_dense(values: Tensor, offsets: Tensor, width: int, *, padding: float = 0.0) -> Tensor:
    """Cuts or pads each segment to `width` values, and gives segments x width of them."""
    return _to_dense(values, offsets, width, padding)


def dense_to_jagged(dense: Tensor, offsets: Tensor, count: int) -> Tensor:
    """The `count` values that jagged_to_dense() padded, and 0 for those that it cut."""
    return _to_jagged(dense, offsets, count)


# ---- The product ----


def _fake_product(values: Tensor, offsets: Tensor, vectors: Tensor) -> Tensor:
    segments, heads, _ = vectors.shape
    return values.new_empty(segments, heads, values.shape[1:].numel() // heads)


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
    of_values, of_vectors = _product_gradients(*ctx.saved_tensors, gradient)
    return of_values, None, of_vectors


_product: Callable[..., Tensor] = define_function(
    "jagged_product(Tensor values, Tensor offsets, Tensor vectors) -> Tensor",
    lambda values, offsets, vectors: _native.jagged_product(values, offsets, "offsets", vectors, None),
    _fake_product,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    backward=_product_backward,
)
_product_gradients = define_function(
    "jagged_product_backward(Tensor values, Tensor offsets, Tensor vectors, Tensor gradient) "
    "-> (Tensor, Tensor)",
    lambda values, offsets, vectors, gradient: _native.jagged_product_backward(
        values, offsets, "offsets", vectors, gradient, None
    ),
    lambda values, offsets, vectors, gradient: (
        values.new_empty(values.shape),
        vectors.new_empty(vectors.shape),
    ),
    backward=no_second_derivative,
)


def jagged_product(values: Tensor, offsets: Tensor, vectors: Tensor) -> Tensor:
    """kern.jagged_product(). `vectors` is segments x heads x width, and gets a gradient too."""
    if vectors.ndim != 3:
        raise ValueError(f"vectors must have 3 dimensions, not {vectors.ndim}")
    return _product(values, offsets, vectors)


# ---- Permuting and selecting ----


def _picking(binding: Callable[..., Any]) -> Callable[..., Any]:
    return lambda values, offsets, indices, features, count: binding(
        values, offsets, "offsets", features, None, indices, "offsets", count, None
    )[:2]


def _fake_picked(values: Tensor, offsets: Tensor, segments: int, count: int | None) -> tuple[Tensor, Tensor]:
    room = torch.library.get_ctx().new_dynamic_size() if count is None else count
    return values.new_empty(room, *values.shape[1:]), offsets.new_empty(segments + 1)


def _keep_picks(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    values, offsets, indices, ctx.features, _ = inputs
    ctx.save_for_backward(offsets, indices)
    ctx.count = values.shape[0]


def _select_backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    return _sum_copies(gradient, *ctx.saved_tensors, ctx.features, ctx.count), None, None, None, None


def _permute_backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    """Each feature moved as one segment."""
    offsets, permutation = ctx.saved_tensors
    batch = (offsets.numel() - 1) // ctx.features
    of_features = offsets[::batch] if batch else offsets.expand(ctx.features + 1)
    return _sum_copies(gradient, of_features, permutation, 1, ctx.count), None, None, None, None


_PICK = "(Tensor values, Tensor offsets, Tensor indices, SymInt features, SymInt? count) -> (Tensor, Tensor)"

_select: Callable[..., tuple[Tensor, Tensor]] = define_function(
    "jagged_select" + _PICK,
    _picking(_native.jagged_select),
    lambda values, offsets, indices, features, count: _fake_picked(
        values, offsets, features * indices.numel(), count
    ),
    setup_context=_keep_picks,
    backward=_select_backward,
)
_permute: Callable[..., tuple[Tensor, Tensor]] = define_function(
    "jagged_permute" + _PICK,
    _picking(_native.jagged_permute),
    lambda values, offsets, indices, features, count: _fake_picked(
        values, offsets, (offsets.numel() - 1) // features * indices.numel(), count
    ),
    setup_context=_keep_picks,
    backward=_permute_backward,
)
_sum_copies = define_function(
    "jagged_select_backward(Tensor gradient, Tensor offsets, Tensor indices, SymInt features, SymInt count) "
    "-> Tensor",
    lambda gradient, offsets, indices, features, count: _native.jagged_select_backward(
        gradient, offsets, "offsets", features, indices, count, None
    ),
    lambda gradient, offsets, indices, features, count: gradient.new_empty(count, *gradient.shape[1:]),
    backward=no_second_derivative,
)


def jagged_select(
    values: Tensor, offsets: Tensor, indices: Tensor, features: int = 1, *, count: int | None = None
) -> tuple[Tensor, Tensor]:
    """The values and offsets of kern.jagged_select()."""
    return _select(values, offsets, indices, features, count)


def jagged_permute(
    values: Tensor, offsets: Tensor, permutation: Tensor, features: int, *, count: int | None = None
) -> tuple[Tensor, Tensor]:
    """The values and offsets of kern.jagged_permute()."""
    return _permute(values, offsets, permutation, features, count)
