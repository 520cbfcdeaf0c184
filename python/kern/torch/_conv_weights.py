"""Reorders a convolution's weights between PyTorch's tensor and kern's rows of taps and channels."""

from __future__ import annotations

import torch
from torch import Tensor


def weight_as_rows(weight: Tensor, groups: int, transposed: bool) -> Tensor:
    """A Conv's or ConvTranspose's weight, or its codes, as the matrix that kern.PackedWeights takes."""
    if not transposed:
        return weight.movedim(1, -1).flatten(1)
    return torch.unflatten(weight, 0, (groups, -1)).movedim(1, -1).flatten(0, 1).flatten(1)


def rows_as_weight(rows: Tensor, kernel_size: list[int], groups: int, transposed: bool) -> Tensor:
    """Undoes weight_as_rows(), apart from the strides. TorchScript can compile it."""
    by_tap = torch.unflatten(rows, 1, kernel_size + [-1])  # noqa: RUF005 - TorchScript cannot unpack a list
    if not transposed:
        return by_tap.movedim(-1, 1)
    return torch.unflatten(by_tap, 0, [groups, -1]).movedim(-1, 1).flatten(0, 1)
