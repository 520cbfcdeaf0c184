"""Calls kern's convolutions and pooling on tensors whose channels come first, as in PyTorch and ONNX."""

import ctypes
import math
from ctypes import c_float, c_int32, c_int64, c_size_t, c_void_p, pointer
from typing import NamedTuple

import torch
from binding import LIBRARY, QParams, kern, sized, struct

WHOLE, CEIL, TRANSPOSED = range(3)  # kern_windows_mode
MOST_AXES = 3

Axis = struct((c_int64, "length taps stride dilation padding_before padding_after output_padding"))
Windows = struct(
    (c_size_t, "size"),
    (c_int64, "samples channels"),
    (c_int32, "axis_count mode"),
    (Axis * MOST_AXES, "axes"),
)
QParamsPointer = ctypes.POINTER(QParams)
WeightsOptions = struct(
    (c_size_t, "size"), (c_int32, "layout packed_type"), (c_float, "scale"), (c_int32, "zero_point"),
    (c_void_p, "scales zero_points memory"), (c_int64, "memory_bytes"),
    (c_int32, "bits group_size is_symmetric reserved"),
)  # fmt: skip
ConvOptions = struct(
    (c_size_t, "size"), (c_int64, "groups"), (c_void_p, "bias integer_bias"),
    (QParamsPointer, "src_qparams dst_qparams"), (c_int32, "activation residual_type"),
    (c_void_p, "residual"), (c_int64, "residual_stride"), (QParamsPointer, "residual_qparams"),
)  # fmt: skip
AveragePoolOptions = struct(
    (c_size_t, "size"), (QParamsPointer, "src_qparams dst_qparams"), (c_int32, "counts_padding reserved")
)


class Geometry(NamedTuple):
    """Each field but the mode has an entry for each axis. An empty one stands for kern's default."""

    taps: tuple
    stride: tuple = ()
    dilation: tuple = ()
    padding_before: tuple = ()
    padding_after: tuple = ()
    output_padding: tuple = ()
    mode: int = WHOLE


def qparams(scale, zero_point):
    return pointer(QParams(float(scale), int(zero_point)))


def prepare(x, geometry, channels, dtype):
    """Returns the windows, `x` with its channels last, and room for the result in the same layout."""
    samples, input_channels, *lengths = x.shape
    windows = sized(
        Windows, samples=samples, channels=input_channels, axis_count=len(lengths), mode=geometry.mode
    )
    for i, length in enumerate(lengths):
        windows.axes[i] = Axis(length, *(field[i] if field else 0 for field in geometry[:-1]))
    shape = (c_int64 * len(lengths))()
    assert LIBRARY.kern_windows_output_shape(ctypes.byref(windows), shape) == 0, LIBRARY.kern_last_error()
    return windows, x.movedim(1, -1).contiguous(), torch.empty(samples, *shape, channels, dtype=dtype)


def conv(x, codes, geometry, dtype, scaling, **options):
    """`codes` are outputs x channels of a group x taps. `scaling` has the fields of kern_scaling."""
    rows, weights = codes.movedim(1, -1).contiguous(), c_void_p()
    packing = sized(WeightsOptions, **scaling)
    kern.weights_pack(rows.dtype, rows, len(rows), math.prod(rows.shape[1:]), 0, packing, pointer(weights))
    windows, src, dst = prepare(x, geometry, len(rows), dtype)
    kern.conv(weights, windows, src.dtype, src, 0, dtype, dst, 0, sized(ConvOptions, **options))
    LIBRARY.kern_weights_destroy(None, weights)
    return dst.movedim(-1, 1)


def max_pool(x, geometry):
    windows, src, dst = prepare(x, geometry, x.shape[1], x.dtype)
    kern.max_pool(windows, x.dtype, src, 0, dst, 0)
    return dst.movedim(-1, 1)


def average_pool(x, geometry, dtype, **options):
    windows, src, dst = prepare(x, geometry, x.shape[1], dtype)
    kern.average_pool(windows, x.dtype, src, 0, dtype, dst, 0, sized(AveragePoolOptions, **options))
    return dst.movedim(-1, 1)
