"""Operators on lengths, offsets and permutations."""

from __future__ import annotations

from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define

# ---- Cumulative sums ----


def complete_cumsum(t_in: Tensor) -> Tensor:
    try:
        return _native.lengths_to_offsets(t_in, None)
    except TypeError:
        if t_in.is_floating_point() and t_in.numel() > 0:  # TorchRec lets empty lengths have any type
            raise
    return _native.lengths_to_offsets(t_in.long(), None).to(t_in.dtype)


def _inclusive_cumsum(t_in: Tensor) -> Tensor:
    if t_in.ndim == 1:
        return complete_cumsum(t_in)[1:]
    return complete_cumsum(t_in.reshape(-1))[1:].view(t_in.shape)


def _exclusive_cumsum(t_in: Tensor) -> Tensor:
    return complete_cumsum(t_in.reshape(-1))[:-1].view(t_in.shape)


define(
    "asynchronous_complete_cumsum(Tensor t_in) -> Tensor",
    complete_cumsum,
    lambda t_in: t_in.new_empty(*t_in.shape[:-1], t_in.shape[-1] + 1),
)
define(
    "asynchronous_inclusive_cumsum(Tensor t_in) -> Tensor",
    _inclusive_cumsum,
    lambda t_in: t_in.new_empty(t_in.numel() + 1)[1:].view(t_in.shape),
)
define(
    "asynchronous_exclusive_cumsum(Tensor t_in) -> Tensor",
    _exclusive_cumsum,
    lambda t_in: t_in.new_empty(t_in.shape),
)
