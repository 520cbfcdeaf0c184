"""Operators that gather the outputs of shards which one process serves from several devices."""

from __future__ import annotations

import torch
from torch import Tensor

from .library import define_composite


def all_to_one_device(input_tensors: list[Tensor], target_device: torch.device) -> list[Tensor]:
    """A model that was sharded on the meta device names that as its target, and its tensors then stay."""
    if target_device.type == "meta":
        return list(input_tensors)
    return [tensor.to(target_device) for tensor in input_tensors]


def sum_reduce_to_one(input_tensors: list[Tensor], target_device: torch.device) -> Tensor:
    """Adds in the order of the list."""
    if not input_tensors:
        raise ValueError("input_tensors must not be empty")
    first, *others = all_to_one_device(input_tensors, target_device)
    for position, other in enumerate(others, 1):
        if other.shape != first.shape or other.dtype != first.dtype:
            raise ValueError(
                f"input_tensors[{position}] is {other.dtype} of the shape {tuple(other.shape)}, "
                f"but the first is {first.dtype} of {tuple(first.shape)}"
            )
    total = first + others[0] if others else first.clone()
    for other in others[1:]:
        total += other
    return total


define_composite(
    "all_to_one_device(Tensor[] input_tensors, Device target_device) -> Tensor[]", all_to_one_device
)
define_composite(
    "sum_reduce_to_one(Tensor[] input_tensors, Device target_device) -> Tensor", sum_reduce_to_one
)
