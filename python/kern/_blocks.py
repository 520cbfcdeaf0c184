"""Affine quantization with a scale and a zero point for each block along an axis, as in ONNX."""

from __future__ import annotations

from typing import Literal

from kern import _native
from kern._types import Array, DType, Kind, Rounding


def quantize_blocks(
    x: Kind,
    scale: Array,
    zero_point: Array | Literal[0],
    dtype: DType = "uint8",
    *,
    axis: int,
    block_size: int,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
    out: Kind | None = None,
) -> Kind:
    """quantize(), where each run of `block_size` positions along `axis` shares its parameters.

    `scale` and `zero_point` have the shape of `x`, but with the number of blocks along `axis`. The last block
    may be shorter.
    """
    return _native.quantize_blocks(x, scale, zero_point, dtype, axis, block_size, code_range, rounding, out)


def dequantize_blocks(
    q: Kind,
    scale: Array,
    zero_point: Array | Literal[0],
    dtype: DType = "float32",
    *,
    axis: int,
    block_size: int,
    out: Kind | None = None,
) -> Kind:
    """The values that the codes of quantize_blocks() stand for."""
    return _native.dequantize_blocks(q, scale, zero_point, dtype, axis, block_size, out)
