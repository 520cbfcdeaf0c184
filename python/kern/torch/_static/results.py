"""Running a float model or its graph on flat tensors, and comparing what they give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def copies_of(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Inputs that a model may write to. They are contiguous, which a graph may take for granted, and
    distinct, since torch.export would take a tensor that comes twice for one."""
    return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)


def results_of(function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):  # so that two calls draw the same numbers
        results = function(*copies_of(tensors))
    # A size that a graph computes is a constant to the model, and so not among its results.
    return [x for x in results if isinstance(x, Tensor)]


def results_or_none(function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor] | None:
    try:
        return results_of(function, tensors)
    except Exception:  # a model may refuse its inputs in any way
        return None


def agree(found: Sequence[Tensor] | None, expected: Sequence[Tensor] | None, share: float = 1e-4) -> bool:
    """Floats may differ by `share` of their tensor's largest value, or by what their type rounds away."""
    if found is None or expected is None or len(found) != len(expected):
        return False
    return all(_is_close(*pair, share) for pair in zip(found, expected, strict=True))


def _is_close(found: Tensor, expected: Tensor, share: float) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    found, expected = found.to_dense(), expected.to_dense()
    if not (expected.is_floating_point() or expected.is_complex()) or expected.numel() == 0:
        return torch.equal(found, expected)
    largest = float(expected.abs().nan_to_num(0, 0, 0).max())
    tolerance = max(share, 4 * torch.finfo(expected.dtype).eps) * largest
    return torch.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)
