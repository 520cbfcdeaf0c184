"""Min/max and affine quantization: a code q stands for (q - zero_point) * scale.

A `channel_axis` gives each position along that axis its own range or parameters. They are then arrays:
float32 for ranges and scales, and int32 for zero points.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, SupportsFloat, SupportsIndex

from kern import _native
from kern._errors import wrong_type
from kern._libraries import require_unmasked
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
    power_of_two: bool = False,
    out: Outputs[Any] = None,
) -> tuple[Any, Any]:
    """A (scale, zero_point) that covers [min, max] and 0: numbers for numbers, and arrays for arrays.

    `method` says whose arithmetic to follow: FBGEMM's, that of PyTorch's observers, or ONNX's.
    `power_of_two` rounds the scale up to one.
    """
    choose = _native.choose_qparams_channels if getattr(min, "ndim", 0) else _native.choose_qparams
    return choose(min, max, dtype, scheme, method, code_range, power_of_two, out)


def quantize(
    x: Kind,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
    out: Kind | None = None,
) -> Kind:
    """The codes of `x`, as a plain array of uint8, int8 or int32.

    They saturate at the ends of `code_range`, or of the type, and NaN gives the highest. Beside an array of
    scales, `zero_point` may be 0.
    """
    return _native.quantize(x, scale, zero_point, dtype, channel_axis, code_range, rounding, out)


def dequantize(
    q: Kind,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "float32",
    *,
    channel_axis: int | None = None,
    out: Kind | None = None,
) -> Kind:
    """The values that the codes `q` stand for."""
    return _native.dequantize(q, scale, zero_point, dtype, channel_axis, out)


def quantize_dynamic(
    x: Kind,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    scheme: Scheme = "affine",
    method: Method = "fbgemm",
    code_range: tuple[int, int] | None = None,
    power_of_two: bool = False,
    rounding: Rounding = "round_then_add",
    out: Outputs[Kind] = None,
) -> tuple[Kind, Kind, Kind]:
    """min_max(), choose_qparams() and quantize() in one call, which gives (codes, scale, zero_point).

    An infinity or a NaN is an OutOfRangeError.
    """
    return _native.quantize_dynamic(
        x, dtype, channel_axis, scheme, method, code_range, power_of_two, rounding, out
    )


def fake_quantize(
    x: Kind,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
    out: Kind | None = None,
) -> Kind:
    """What quantize() to codes of `dtype` and dequantize() back to the type of `x` give, in one pass."""
    return _native.fake_quantize(x, scale, zero_point, dtype, channel_axis, code_range, rounding, out)


def fake_quantize_backward(
    x: Kind,
    gradient: Array,
    scale: SupportsFloat | Array,
    zero_point: SupportsIndex | Array,
    dtype: DType = "uint8",
    *,
    channel_axis: int | None = None,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
    out: Kind | None = None,
) -> Kind:
    """The straight-through gradient of `x`: `gradient`, but 0 where the code saturated and at NaN."""
    return _native.fake_quantize_backward(
        x, gradient, scale, zero_point, dtype, channel_axis, code_range, rounding, out
    )


def requantize(
    sums: Kind,
    multiplier: SupportsFloat | Array,
    zero_point: SupportsIndex,
    dtype: DType = "uint8",
    *,
    code_range: tuple[int, int] | None = None,
    weight_zero_point: SupportsIndex | Array = 0,
    row_sums: Array | None = None,
    bias: Array | None = None,
    float_bias: Array | None = None,
    float_bias_scale: float = 1.0,
    out: Kind | None = None,
) -> Kind:
    """Takes the int32 sums of a product of codes to codes. Columns lie along the last dimension.

        t = sums + bias - row_sums * weight_zero_point
        codes = round((t + float_bias * float_bias_scale) * multiplier) + zero_point

    Args:
        multiplier: The factors' scales multiplied, over the result's: a number, or float32 for each column.
        code_range: For ReLU, let it start at the zero point.
        weight_zero_point: A number, or int32 for each column. Any but 0 needs `row_sums`.
        row_sums: For each row, the int32 sum of the left factor's codes.
        bias, float_bias: int32 and float32, for each column.
    """
    if type(multiplier) is not float and not getattr(multiplier, "ndim", 0):
        multiplier = _number("multiplier", multiplier, "__float__", float)
    if type(weight_zero_point) is not int and not getattr(weight_zero_point, "ndim", 0):
        weight_zero_point = _number("weight_zero_point", weight_zero_point, "__index__", operator.index)
    return _native.requantize(
        sums,
        multiplier,
        zero_point,
        dtype,
        code_range,
        weight_zero_point,
        row_sums,
        bias,
        float_bias,
        float_bias_scale,
        out,
    )


def convert(x: Kind, dtype: DType, *, out: Kind | None = None) -> Kind:
    """Converts between float types, FP8 among them. It rounds to nearest, with ties to even."""
    return _native.convert(x, dtype, out)


def _number(name: str, value: Any, method: str, to_number: Callable[[Any], Any]) -> Any:
    """Turns a NumPy scalar or a tensor without dimensions into a plain number."""
    require_unmasked(name, value)
    if not hasattr(value, method):
        raise wrong_type(name, value, "a number or an array")
    return to_number(value)
