"""Quantization to small floats: FP8, float16 and bfloat16 with a scale, and MX4.

NumPy has no FP8 of its own, so its arrays take the types of the ml_dtypes package.
"""

from __future__ import annotations

from typing import Literal, SupportsFloat

from kern import _native
from kern._types import Array, DType, Kind


def float_quantize(
    x: Kind,
    scale: SupportsFloat | Array = 1.0,
    dtype: DType = "float8_e4m3fn",
    *,
    channel_axis: int | None = None,
    saturate: bool = True,
    largest: float | None = None,
    ties: Literal["to_even", "away"] = "to_even",
    scale_multiplies: bool = False,
    hfp8: tuple[int, int] | None = None,
    out: Kind | None = None,
) -> Kind:
    """The nearest float8_e4m3fn, float8_e5m2, float16 or bfloat16 to each x / scale. A NaN stays a NaN.

    Args:
        scale: A number, or a float32 array with one entry or one for each position along `channel_axis`.
        saturate: If False, what overflows becomes an infinity, or a NaN in float8_e4m3fn.
        largest: The magnitude at which to saturate, if not the type's largest.
        scale_multiplies: Quantizes x * scale instead, as with a loss scale.
        hfp8: With a `dtype` of uint8, the (exponent bits, exponent bias) of FBGEMM's HFP8. It has neither
            infinity nor NaN, and a NaN becomes its largest code.
    """
    return _native.float_quantize(
        x, scale, dtype, channel_axis, scale_multiplies, hfp8, saturate, largest, ties, out
    )


def float_dequantize(
    q: Kind,
    scale: SupportsFloat | Array = 1.0,
    dtype: DType = "float32",
    *,
    channel_axis: int | None = None,
    scale_multiplies: bool = False,
    hfp8: tuple[int, int] | None = None,
    out: Kind | None = None,
) -> Kind:
    """The values that float_quantize()'s codes stand for: q * scale, or q / scale if `scale_multiplies`."""
    return _native.float_dequantize(q, scale, dtype, channel_axis, scale_multiplies, hfp8, out)


def mx4_row_bytes(dim: int, *, group_size: int = 32) -> int:
    """The bytes that mx4_quantize() makes of a last dimension of `dim` values."""
    return _native.mx4_row_bytes(dim, group_size)


def mx4_quantize(
    x: Kind,
    *,
    group_size: int = 32,
    scale: Literal["even", "floor", "nearest", "ceil"] = "even",
    ties: Literal["to_even", "away"] = "away",
    out: Kind | None = None,
) -> Kind:
    """Pads the last dimension to whole groups, and turns it into MX4 in FBGEMM's layout, as uint8.

    `scale` says how a group's largest magnitude is rounded to a power of two. The defaults are FBGEMM's, and
    "floor" with "to_even" is OCP's rule. A group with an infinity or a NaN comes back as all NaN.
    """
    return _native.mx4_quantize(x, group_size, scale, ties, out)


def mx4_dequantize(
    q: Kind,
    *,
    group_size: int = 32,
    dim: int | None = None,
    dtype: DType = "float32",
    out: Kind | None = None,
) -> Kind:
    """The values of MX4 groups. The last dimension gets `dim` of them, or if that is None the padding too."""
    return _native.mx4_dequantize(q, group_size, dim, dtype, out)
