"""torch.nn.functional's embedding() and embedding_bag() on packed rows, with PyTorch's own errors.

Each is also registered as one operator, so that a traced graph fixes no sizes and keeps all of the checks.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

import kern
from kern._types import Pooling, RowFormat
from kern.torch._library import define

_INDEX_TYPES = (torch.int32, torch.int64)


class BadBagError(kern.OutOfRangeError, RuntimeError):
    """Bad data in a bag, for which torch.nn.EmbeddingBag raises a RuntimeError."""


def embedding(table: Tensor, format: RowFormat | None, dim: int, input: Tensor) -> Tensor:
    _require_integers("input", input)
    indices = _without_minus_one(input.reshape(-1))
    return kern.embedding_bag(table, indices, format=format, dim=dim, pooling="none").view(*input.shape, dim)


def embedding_bag(
    table: Tensor,
    format: RowFormat | None,
    dim: int,
    input: Tensor,
    offsets: Tensor | None,
    per_sample_weights: Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Tensor:
    _check_bags(input, offsets, per_sample_weights, mode, include_last_offset)
    if offsets is not None and not include_last_offset:
        offsets = nn.functional.pad(offsets, (0, 1), value=input.shape[0])
    # PyTorch's mean does not count padding and kern's does, so that mean starts as a sum.
    pooling: Pooling = "mean" if mode == "mean" and padding_idx is None else "sum"
    try:
        indices = _without_minus_one(input)
        if padding_idx is not None:
            indices = indices.masked_fill(indices == padding_idx, -1)
        pooled = kern.embedding_bag(
            table,
            indices,
            offsets,
            format=format,
            dim=dim,
            sample_weights=None if per_sample_weights is None else per_sample_weights.float(),
            pooling=pooling,
        )
    except kern.OutOfRangeError as error:
        raise BadBagError(*error.args) from None
    if pooling != mode:
        pooled /= _count_by_bag(indices >= 0, offsets).clamp(min=1)[:, None]
    return pooled


def _check_bags(
    input: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, include_last_offset: bool
) -> None:
    """Raises the same classes of exception as PyTorch does."""
    if weights is not None and weights.shape != input.shape:
        shapes = f"{tuple(input.shape)}, not {tuple(weights.shape)}"
        raise ValueError(f"per_sample_weights must have the shape of input, {shapes}")
    if input.ndim != (2 if offsets is None else 1):
        raise ValueError(f"input must have 1 dimension with offsets and 2 without, not {input.ndim}")
    if offsets is not None and offsets.ndim != 1:
        raise ValueError(f"offsets must have 1 dimension, not {offsets.ndim}")
    if weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need the mode 'sum', not {mode!r}")
    _require_integers("input", input)
    if offsets is not None:
        _require_integers("offsets", offsets)
        if include_last_offset and offsets.numel() == 0:
            raise RuntimeError("with include_last_offset, offsets must not be empty")


def _require_integers(name: str, x: Tensor) -> None:
    if x.dtype not in _INDEX_TYPES:
        raise RuntimeError(f"{name} must be int32 or int64, not {x.dtype}")


def _is_readable(x: Tensor) -> bool:
    """Whether the host can read `x` without waiting for a device."""
    return x.is_cpu


def _without_minus_one(indices: Tensor) -> Tensor:
    """Refuses -1, which kern would take for no row. On a GPU, -1 becomes an index that the kernel reports."""
    if not _is_readable(indices):
        return indices.masked_fill(indices == -1, torch.iinfo(indices.dtype).min)
    values = indices.numpy()  # NumPy's min() is several times as fast
    if values.size and values.min() < 0:
        position = (values < 0).argmax()
        raise kern.OutOfRangeError(f"position {position}: index {values.flat[position]} is negative")
    return indices


def _count_by_bag(flags: Tensor, offsets: Tensor | None) -> Tensor:
    if offsets is None:
        return flags.sum(1)
    # On a GPU, kern has yet to report a bad offset, and indexing with one would end the CUDA context.
    return nn.functional.pad(flags.cumsum(0), (1, 0))[offsets.clamp(0, flags.shape[0])].diff()


def _fake_embedding(table: Tensor, format: str, dim: int, input: Tensor) -> Tensor:
    return input.new_empty((*input.shape, dim), dtype=torch.float32)


def _fake_embedding_bag(*args: Any) -> Tensor:
    _, _, dim, input, offsets, _, _, include_last_offset, _ = args
    bags = input.shape[0] if offsets is None else offsets.shape[0] - int(include_last_offset)
    result: Tensor = input.new_empty((bags, dim), dtype=torch.float32)
    return result


def _save_bags(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    table, ctx.format, ctx.dim, input, offsets, _, _, _, ctx.padding_idx = inputs
    ctx.save_for_backward(table, input, offsets)


def _per_sample_weights_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A weight's gradient is the dot product of its row with the gradient of its bag."""
    table, input, offsets = ctx.saved_tensors
    if offsets is None:
        of_bags = gradient[:, None]
    else:
        positions = torch.arange(input.shape[0], dtype=offsets.dtype, device=offsets.device)
        of_bags = gradient[torch.searchsorted(offsets.contiguous(), positions, right=True) - 1]
    of_weights = (torch.ops.kern.embedding(table, ctx.format, ctx.dim, input) * of_bags).sum(-1)
    if ctx.padding_idx is not None:
        of_weights = of_weights.masked_fill(input == ctx.padding_idx, 0)
    return *[None] * 5, of_weights, *[None] * 3


_TABLE = "Tensor table, str format, int dim"
define(f"embedding({_TABLE}, Tensor input) -> Tensor", embedding, _fake_embedding)
define(
    f"embedding_bag({_TABLE}, Tensor input, Tensor? offsets, Tensor? per_sample_weights, str mode, "
    "bool include_last_offset, int? padding_idx) -> Tensor",
    embedding_bag,
    _fake_embedding_bag,
    setup_context=_save_bags,
    backward=_per_sample_weights_backward,
)
