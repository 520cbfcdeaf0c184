"""Transposes and matrix products."""

from __future__ import annotations

import operator
from typing import Any, Literal, SupportsFloat, SupportsIndex

from kern import _native
from kern._errors import wrong_type
from kern._libraries import require_unmasked
from kern._types import Array, DType, Kind


def transpose(x: Kind) -> Kind:
    """A new, contiguous transpose of a matrix whose elements have 1, 2, 4 or 8 bytes."""
    return _native.transpose(x)


def gemm(a: Kind, b: Array) -> Kind:
    """a @ b, by OpenBLAS for float32 on the CPU, and by cuBLAS for float32, float16 or bfloat16 on CUDA.

    Transposed views are not copied. Without the library it raises NotImplementedError.
    """
    return _native.gemm(a, b)


class PackedWeights:
    """A copy of a layer's weights, in the order that linear() reads. It is for the CPU.

    Threads may share it. To store a layer, store what it was packed from.

    Args:
        weights: A row for each output, as in torch.nn.Linear, of int8 or of a float type.
        scale, zero_point: Of int8 weights: numbers, or arrays with an entry for each output.
        dtype: The float type that float weights are rounded to. None keeps their type.
    """

    def __init__(
        self,
        weights: Array,
        scale: SupportsFloat | Array | None = None,
        zero_point: SupportsIndex | Array = 0,
        *,
        dtype: DType | None = None,
    ) -> None:
        self._handle = _native.weights_pack(weights, *_scaling(scale, zero_point), dtype)


def linear(
    x: Kind,
    weights: PackedWeights,
    bias: Array | None = None,
    *,
    activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] = "none",
    scale: SupportsFloat | Array | None = None,
    zero_point: SupportsIndex | Array = 0,
    dtype: DType = "float32",
    output_scale: float | None = None,
    output_zero_point: int = 0,
) -> Kind:
    """Applies a layer along the last dimension of `x`. A row's result does not depend on the others.

    With int8 weights, each float32 row is first quantized by its own range, and the sums are exact.

    Args:
        x: float32; or for int8 weights, uint8 or int8 codes.
        bias: float32, or int32 for a `dtype` of int32.
        scale, zero_point: Of codes in `x`: numbers, or arrays with an entry for each row.
        dtype: float32; uint8 or int8, with `output_scale`; or int32, for the sums of codes.
    """
    if not isinstance(weights, PackedWeights):
        raise wrong_type("weights", weights, "PackedWeights")
    scaling = _scaling(scale, zero_point)
    return _native.linear(
        x, weights._handle, bias, activation, *scaling, dtype, output_scale, output_zero_point
    )


def _scaling(scale: Any, zero_point: Any) -> tuple[object, object]:
    """Turns NumPy scalars and tensors without dimensions into plain numbers."""
    if scale is None and type(zero_point) is int:
        return scale, zero_point
    require_unmasked("scale", scale)
    require_unmasked("zero_point", zero_point)
    if not getattr(scale, "ndim", 0) and hasattr(scale, "__float__"):
        scale = float(scale)
    if not getattr(zero_point, "ndim", 0):
        if not hasattr(zero_point, "__index__"):
            raise wrong_type("zero_point", zero_point, "an integer or an array")
        zero_point = operator.index(zero_point)
    return scale, zero_point
