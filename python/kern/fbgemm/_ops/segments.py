"""Operators that reorder, repeat or drop the segments of a jagged array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, dynamic_size, no_second_derivative
from kern.fbgemm._ops.rows import select_rows

Picked = tuple[Tensor, Tensor, Tensor | None]  # lengths, values and weights

_FEW_SEGMENTS = 16384  # so many bounds are copied in the time of a few small calls


def _pick(
    binding: Callable[..., Any],
    indices: Tensor,
    bounds: Tensor,
    form: str,
    features: int | None,
    values: Tensor,
    weights: Tensor | None,
    count: int | None,
) -> Picked:
    """Weights of another type or shape than the C API's move as values do, in a second call."""
    if weights is None or (weights.dtype is torch.float32 and weights.ndim == 1):
        values, lengths, weights = binding(
            values, bounds, form, features, weights, indices, "lengths", count, None
        )
        return lengths, values, weights
    values, lengths, _ = binding(values, bounds, form, features, None, indices, "lengths", count, None)
    return (
        lengths,
        values,
        binding(weights, bounds, form, features, None, indices, "lengths", len(values), None)[0],
    )


def _fake(lengths: Tensor, values: Tensor, weights: Tensor | None = None, count: int | None = None) -> Picked:
    count = dynamic_size() if count is None else count
    new_weights = None if weights is None else weights.new_empty(count, *weights.shape[1:])
    return lengths, values.new_empty(count, *values.shape[1:]), new_weights


# ---- The gradient, which all of them share ----


def _sum_copies(
    gradient: Tensor, bounds: Tensor, form: str, features: int, indices: Tensor, count: int
) -> Tensor:
    if gradient.dtype is not torch.float64:
        return _native.jagged_select_backward(gradient, bounds, form, features, indices, count, None)
    places = torch.arange(count, device=gradient.device)  # kern has no arithmetic in float64
    _, places, _ = _pick(_native.jagged_select, indices, bounds, form, features, places, None, None)
    return gradient.new_zeros(count, *gradient.shape[1:]).index_add_(0, places, gradient[: len(places)])


define(
    "_select_segments_backward(Tensor gradient, Tensor bounds, str form, SymInt features, Tensor indices, "
    "SymInt count) -> Tensor",
    _sum_copies,
    lambda gradient, bounds, form, features, indices, count: gradient.new_empty(count, *gradient.shape[1:]),
    backward=no_second_derivative,
)


def _keep(
    ctx: Any, indices: Tensor, bounds: Tensor, values: Tensor, form: str = "lengths", features: int = 1
) -> None:
    ctx.save_for_backward(indices, bounds)
    ctx.form, ctx.features, ctx.count = form, features, values.shape[0]
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, *given: Tensor | None) -> list[Tensor | None]:
    """A matrix of lengths has a row for each segment that was picked as a whole."""
    indices, bounds = ctx.saved_tensors
    bounds = bounds.sum(1) if bounds.ndim == 2 else bounds
    backward = torch.ops.fbgemm._select_segments_backward
    return [
        None if g is None else backward(g, bounds, ctx.form, ctx.features, indices, ctx.count) for g in given
    ]


# ---- Permuting ----


def _permute_1d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Picked:
    flat = lengths if lengths.ndim == 1 else lengths.reshape(-1)
    return _pick(_native.jagged_select, permute, flat, "lengths", 1, values, weights, permuted_lengths_sum)


def _permute_2d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Picked:
    if lengths.ndim != 2:
        raise ValueError(f"lengths must have 2 dimensions, not {lengths.ndim}")
    return _pick(
        _native.jagged_permute, permute, lengths, "lengths", None, values, weights, permuted_lengths_sum
    )


def _permute_flat_2d(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Picked:
    flat = lengths if lengths.ndim == 1 else lengths.reshape(-1)
    if stride <= 0 or flat.numel() % stride:
        raise ValueError(f"{flat.numel()} lengths are not whole batches of {stride}")
    features = flat.numel() // stride
    return _pick(
        _native.jagged_permute, permute, flat, "lengths", features, values, weights, permuted_lengths_sum
    )


def _permute_back(ctx: Any, _: None, of_values: Tensor | None, of_weights: Tensor | None) -> Any:
    return None, None, *_gradients(ctx, of_values, of_weights)


def _permute_flat_back(ctx: Any, _: None, of_values: Tensor | None, of_weights: Tensor | None) -> Any:
    of_values, of_weights = _gradients(ctx, of_values, of_weights)
    return None, None, of_values, None, of_weights


define(
    "permute_1D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, "
    "SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_1d,
    lambda permute, lengths, *rest: _fake(lengths.new_empty(permute.numel()), *rest),
    setup_context=lambda ctx, inputs, output: _keep(ctx, inputs[0], inputs[1].reshape(-1), inputs[2]),
    backward=_permute_back,
)
define(
    "permute_2D_sparse_data(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, "
    "SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_2d,
    lambda permute, lengths, *rest: _fake(lengths.new_empty(permute.numel(), lengths.shape[1]), *rest),
    setup_context=lambda ctx, inputs, output: _keep(ctx, *inputs[:3]),
    backward=_permute_back,
)
define(
    "permute_2D_sparse_data_input1D(Tensor permute, Tensor lengths, Tensor values, SymInt stride, "
    "Tensor? weights=None, SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)",
    _permute_flat_2d,
    lambda permute, lengths, values, stride, *rest: _fake(
        lengths.new_empty(permute.numel() * stride), values, *rest
    ),
    setup_context=lambda ctx, inputs, output: _keep(
        ctx, inputs[0], inputs[1].reshape(-1, inputs[3]), inputs[2]
    ),
    backward=_permute_flat_back,
)

# ---- Selecting the same samples of each key ----


def _count_keys(lengths: Tensor, batch_size: int) -> int:
    return lengths.numel() // batch_size if batch_size else 1


def _listed(lengths: Tensor, values: Tensor, weights: Tensor | None) -> list[Tensor]:
    return [values, lengths] if weights is None else [values, lengths, weights]


def _select_samples(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    selected_lengths_sum: int | None = None,
) -> list[Tensor]:
    keys = _count_keys(lengths, batch_size)
    if batch_size < 0 or not keys * batch_size == lengths.numel() == offsets.numel() - 1:
        raise ValueError(
            f"lengths must be whole batches of {batch_size}, and offsets one more, but they have "
            f"{lengths.numel()} and {offsets.numel()} elements"
        )
    new_lengths, values, weights = _pick(
        _native.jagged_select, indices, offsets, "offsets", keys, values, weights, selected_lengths_sum
    )
    return _listed(
        new_lengths if offsets.dtype is lengths.dtype else new_lengths.to(lengths.dtype), values, weights
    )


def _fake_samples(
    values: Tensor, lengths: Tensor, offsets: Tensor, indices: Tensor, batch_size: int, *rest: Any
) -> list[Tensor]:
    return _listed(
        *_fake(lengths.new_empty(_count_keys(lengths, batch_size) * indices.numel()), values, *rest)
    )


def _keep_samples(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    values, lengths, offsets, indices, batch_size = inputs[:5]
    _keep(ctx, indices, offsets, values, "offsets", _count_keys(lengths, batch_size))


def _samples_back(ctx: Any, given: list[Tensor | None]) -> Any:
    of_values, *of_weights = _gradients(ctx, *given[::2])
    return of_values, None, None, None, None, *of_weights


define(
    "keyed_jagged_index_select_dim1(Tensor values, Tensor lengths, Tensor offsets, Tensor indices, "
    "SymInt batch_size, Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]",
    _select_samples,
    _fake_samples,
    setup_context=_keep_samples,
    backward=_samples_back,
)

# ---- Selecting the segments of one array ----


def _select(
    values: Tensor, lengths: Tensor, indices: Tensor, num_dense_output_rows: int | None = None
) -> list[Tensor]:
    return _listed(*_permute_1d(indices, lengths, values, None, num_dense_output_rows))


def _after_zero(ends: Tensor) -> Tensor:
    return torch.constant_pad_nd(ends, (1, 0))


def _select_by_ends(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_dense_output_rows: int | None = None,
) -> Tensor:
    """The offsets are where segments end. Only the selected ones are read, since a pool may have millions."""
    if output_offsets.shape != indices.shape or indices.ndim != 1:
        raise ValueError("indices and output_offsets must be vectors of one length")
    count = num_dense_output_rows
    if input_offsets.numel() <= _FEW_SEGMENTS + 8 * indices.numel():
        picked, offsets, _ = _native.jagged_select(
            values, _after_zero(input_offsets), "offsets", 1, None, indices, "offsets", count, None
        )
        if offsets.is_cpu and not offsets[1:].equal(output_offsets):  # asking a GPU would wait for it
            raise ValueError("output_offsets must be where the selected segments end")
        return picked  # type: ignore[no-any-return]
    offsets = _after_zero(output_offsets)
    count = int(offsets[-1]) if count is None else count
    # The first selection only checks the indices.
    [_, ends] = select_rows([input_offsets] * 2, [indices, (indices - 1).clamp_min(0)])
    places = _native.jagged_ranges(offsets, "offsets", count, ends * (indices > 0), None, None)
    return select_rows([values], [places])[0]


def _fake_by_ends(
    values: Tensor, indices: Tensor, input_offsets: Tensor, output_offsets: Tensor, count: int | None = None
) -> Tensor:
    return _fake(indices, values, None, count)[1]


def _keep_ends(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, indices, ends = inputs[:3]
    _keep(ctx, indices, _after_zero(ends), values, "offsets")


define(
    "jagged_index_select(Tensor values, Tensor lengths, Tensor indices, int? num_dense_output_rows=None) "
    "-> Tensor[]",
    _select,
    lambda values, lengths, indices, count=None: _listed(
        *_fake(lengths.new_empty(indices.numel()), values, None, count)
    ),
    setup_context=lambda ctx, inputs, output: _keep(ctx, inputs[2], inputs[1].reshape(-1), inputs[0]),
    backward=lambda ctx, given: _gradients(ctx, given[0])[0],
)
define(
    "jagged_index_select_2d_forward_v2(Tensor values, Tensor indices, Tensor input_offsets, "
    "Tensor output_offsets, int? num_dense_output_rows=None) -> Tensor",
    _select_by_ends,
    _fake_by_ends,
    setup_context=_keep_ends,
    backward=lambda ctx, gradient: _gradients(ctx, gradient)[0],
)
