"""The rows of FBGEMM's inference tables: their sizes, and kern's name for each type."""

from __future__ import annotations

import torch
from torch import Tensor

from kern._types import RowFormat

from ._types import DEFAULT_SCALE_BIAS_SIZE_IN_BYTES, SparseType

# Both are keyed by a SparseType's value.
PACKED_FORMATS: dict[str, RowFormat] = {
    "int8": "tbe_q8",
    "int4": "tbe_q4",
    "int2": "tbe_q2",
    "fp8": "tbe_fp8",
}
FLOAT_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def unpadded_row_size_in_bytes(
    dim: int, weight_ty: SparseType, scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES
) -> int:
    """The bytes of a row's values, and of the scale and bias that a row of integers has."""
    if weight_ty.value not in PACKED_FORMATS and weight_ty.value not in FLOAT_TYPES:
        raise NotImplementedError(f"kern has no inference tables of SparseType.{weight_ty.name}")
    return dim * weight_ty.bit_rate() // 8 + (0 if weight_ty.is_float() else scale_bias_size_in_bytes)


def rounded_row_size_in_bytes(
    dim: int,
    weight_ty: SparseType,
    row_alignment: int,
    scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
) -> int:
    """The distance from one row to the next."""
    return round_up(unpadded_row_size_in_bytes(dim, weight_ty, scale_bias_size_in_bytes), row_alignment)


def align_to_cacheline(a: int) -> int:
    return round_up(a, 128)


def round_up(a: int, b: int) -> int:
    return (a + b - 1) // b * b


def split_rows(
    rows: Tensor, size: int, has_header: bool, mode: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Views of padded rows, of which `size` bytes count.

    Mode 0 gives whole rows; 1 gives the values, and the bytes of the scale and bias; 2 gives the values, the
    scale and the bias.
    """
    if mode == 0:
        return rows, None, None
    if not has_header:
        return rows[:, :size], None, None
    if mode == 1:
        return rows[:, 4:size], rows[:, :4], None
    return rows[:, 4:size], rows[:, :2].view(torch.float16), rows[:, 2:4].view(torch.float16)
