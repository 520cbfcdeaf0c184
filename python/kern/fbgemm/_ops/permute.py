"""Operators that reorder the features of a jagged array."""

from __future__ import annotations

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, dynamic_size

Permuted = tuple[Tensor, Tensor, Tensor | None]


def _permute(
    permute: Tensor,
    lengths: Tensor,
    features: int | None,
    values: Tensor,
    weights: Tensor | None,
    count: int | None,
) -> Permuted:
    """Weights of another type or shape than the C API's move as values do, in a second call."""
    has_plain_weights = weights is None or (weights.dtype is torch.float32 and weights.ndim == 1)
    new_values, new_lengths, new_weights = _native.jagged_permute(
        values,
        lengths,
        "lengths",
        features,
        weights if has_plain_weights else None,
        permute,
        "lengths",
        count,
        None,
    )
    if not has_plain_weights:
        new_weights = _native.jagged_permute(
            weights, lengths, "lengths", features, None, permute, "lengths", len(new_values), None
        )[0]
    return new_lengths, new_values, new_weights


def _permute_1d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    flat = lengths if lengths.ndim == 1 else lengths.reshape(-1)
    return _permute(permute, flat, None, values, weights, permuted_lengths_sum)


def _permute_2d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    if lengths.ndim != 2:
        raise ValueError(f"lengths must have 2 dimensions, not {lengths.ndim}")
    return _permute(permute, lengths, None, values, weights, permuted_lengths_sum)


def _permute_flat_2d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    segments = lengths.numel()
    if stride <= 0 or segments % stride or lengths.ndim != 1:
        raise ValueError(
            f"lengths must be a vector of whole batches of {stride}, not of shape {list(lengths.shape)}"
        )
    return _permute(permute, lengths, segments // stride, values, weights, permuted_lengths_sum)


def _fake(
    lengths: Tensor, values: Tensor, weights: Tensor | None = None, count: int | None = None
) -> Permuted:
    count = dynamic_size() if count is None else count
    new_weights = None if weights is None else weights.new_empty(count, *weights.shape[1:])
    return lengths, values.new_empty(count, *values.shape[1:]), new_weights


define(
    "permute_1D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, "
    "SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_1d,
    lambda permute, lengths, *rest: _fake(lengths.new_empty(permute.numel()), *rest),
)
define(
    "permute_2D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, "
    "SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_2d,
    lambda permute, lengths, *rest: _fake(lengths.new_empty(permute.numel(), lengths.shape[1]), *rest),
)
define(
    "permute_2D_sparse_data_input1D(Tensor permute, Tensor lengths, Tensor values, SymInt stride, "
    "Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_flat_2d,
    lambda permute, lengths, values, stride, *rest: _fake(
        lengths.new_empty(permute.numel() * stride), values, *rest
    ),
)
