"""Min/max and affine quantization: a code q stands for (q - zero_point) * scale.

A `channel_axis` gives each position along that axis its own range or parameters. They are then arrays:
float32 for ranges and scales, and int32 for zero points.
"""

from __future__ import annotations

from typing import Any, SupportsFloat, SupportsIndex

from kern import _native
from kern._types import Array, DType, Kind, Method, Outputs, Rounding, Scheme


def min_max(x: Kind, *, channel_axis: int | None = None, out: Outputs[Kind] = None) -> tuple[Kind, Kind]:
    """The smallest and the largest of float32, float16 or bfloat16 values, as float32, in one pass.

    Any NaN makes both NaN. With no values they are +inf and -inf.
    """
    return _native.min_max(x, channel_axis, out)


def choose_qparams(
    min: SupportsFloat | Array,
    max: SupportsFloat | Array,
    dtype: DType = "uint8",
    *,
    scheme: Scheme = "affine",
    method: Method = "fbgemm",
    code_range: tuple[int, int] | None = None,
) -> tuple[Any, Any]:
    """A (scale, zero_point) that covers [min, max] and 0: numbers for numbers, and arrays for arrays.

    `method` says whose arithmetic to follow: FBGEMM's, or that of PyTorch's observers.
    """
    choose = _native.choose_qparams_channels if getattr(min, "ndim", 0) else _native.choose_qparams
    return choose(min, max, dtype, scheme, method, code_range)


def quantize(
    x: Kind,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
) -> Kind:
    """The codes of `x`, as a plain array of uint8, int8 or int32.

    They saturate at the ends of `code_range`, or of the type, and NaN gives the highest. Beside an array of
    scales, `zero_point` may be 0.
    """
    return _native.quantize(x, scale, zero_point, dtype, channel_axis, code_range, rounding)


def dequantize(
    q: Kind,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "float32",
    *,
    channel_axis: int | None = None,
) -> Kind:
    """The values that the codes `q` stand for."""
    return _native.dequantize(q, scale, zero_point, dtype, channel_axis)


def quantize_dynamic(
    x: Kind,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    scheme: Scheme = "affine",
    method: Method = "fbgemm",
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
) -> tuple[Kind, Kind, Kind]:
    """min_max(), choose_qparams() and quantize() in one call, which gives (codes, scale, zero_point).

    An infinity or a NaN is an OutOfRangeError.
    """
    return _native.quantize_dynamic(x, dtype, channel_axis, scheme, method, code_range, rounding)
