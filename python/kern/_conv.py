"""Convolutions and pooling, on images of samples x one to three axes x channels. They are for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsFloat, SupportsIndex

from kern import _native
from kern._errors import wrong_type
from kern._matrix import PackedWeights
from kern._types import Activation, Array, DType, Kind, Padding, PerAxis


def conv(
    x: Kind,
    weights: PackedWeights,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    bias: Array | None = None,
    integer_bias: Array | None = None,
    activation: Activation = "none",
    scale: SupportsFloat | None = None,
    zero_point: SupportsIndex = 0,
    residual: Array | None = None,
    residual_scale: SupportsFloat | None = None,
    residual_zero_point: SupportsIndex = 0,
    dtype: DType = "float32",
    output_scale: SupportsFloat | None = None,
    output_zero_point: SupportsIndex = 0,
    code_range: tuple[int, int] | None = None,
    out: Kind | None = None,
) -> Kind:
    """Convolves images whose channels lie last. A sample's result does not depend on the others.

    Args:
        x: uint8 or int8 codes; or float32, of which each sample is first quantized by its own range.
        weights: Of int8 or uint8. An output's inputs are its taps, with the channels of its group innermost.
            A transposed convolution takes the same order, unflipped.
        padding: Stands for the value 0. An axis's padding may be a pair of (before, after).
        bias: float32, or int32 for a `dtype` of int32.
        integer_bias: int32, which is added to the sums of codes, whatever the `dtype`.
        scale, zero_point: Of codes in `x`.
        residual: float32 or codes in the result's shape, to add before the activation. It may be `out`.
        dtype: float32; uint8 or int8, with `output_scale`; or int32, for the sums of codes.
        code_range: The lowest and the highest code of the result. For ReLU6, let it end at the code of 6.
    """
    if not isinstance(weights, PackedWeights):
        raise wrong_type("weights", weights, "PackedWeights")
    return _native.conv(
        x,
        weights._handle,
        kernel_size,
        stride,
        padding,
        dilation,
        transposed,
        output_padding,
        groups,
        bias,
        integer_bias,
        activation,
        scale,
        zero_point,
        residual,
        residual_scale,
        residual_zero_point,
        dtype,
        output_scale,
        output_zero_point,
        code_range,
        out,
    )


def max_pool(
    x: Kind,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: Kind | None = None,
) -> Kind:
    """Each channel's largest uint8 or int8 code in each window. The result has the qparams of `x`.

    Args:
        stride: None means `kernel_size`, as in PyTorch.
        padding: It is left out of the windows. One that holds nothing else gives the type's lowest code.
    """
    steps = kernel_size if stride is None else stride
    return _native.max_pool(x, kernel_size, steps, padding, dilation, ceil_mode, out)


def average_pool(
    x: Kind,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    scale: SupportsFloat,
    zero_point: SupportsIndex = 0,
    dtype: DType = "float32",
    output_scale: SupportsFloat | None = None,
    output_zero_point: SupportsIndex = 0,
    code_range: tuple[int, int] | None = None,
    out: Kind | None = None,
) -> Kind:
    """Each channel's mean in each window, from uint8 or int8 codes with `scale` and `zero_point`.

    Args:
        stride: None means `kernel_size`, as in PyTorch.
        count_include_pad: Whether padding counts as values of 0, as it does by default in PyTorch.
        dtype: float32; or uint8 or int8, with `output_scale`.
    """
    return _native.average_pool(
        x,
        kernel_size,
        kernel_size if stride is None else stride,
        padding,
        dilation,
        ceil_mode,
        count_include_pad,
        scale,
        zero_point,
        dtype,
        output_scale,
        output_zero_point,
        code_range,
        out,
    )


def windows_output_shape(
    shape: Sequence[int],
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> tuple[int, ...]:
    """The shape of the image that a convolution or pooling makes of one of `shape`.

    Neither shape has the samples or the channels. The default stride is conv()'s, and not that of pooling.
    """
    return _native.windows_output_shape(
        shape, kernel_size, stride, padding, dilation, transposed, output_padding, ceil_mode
    )
