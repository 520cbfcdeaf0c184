"""The types of the package's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    import torch


class Array(Protocol):
    """A NumPy array, or a tensor of any library that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


# An array whose library, or kind, the result shares.
Kind = TypeVar("Kind", NDArray[Any], "torch.Tensor", Array)

# The `out` of a function with several results. An item that is None is allocated.
Outputs: TypeAlias = tuple[Kind | None, ...] | None

# A number for all the axes of an image, or one for each. An axis's padding may also be (before, after).
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | tuple[int, int]]

DType: TypeAlias = "DTypeLike | torch.dtype"
Device: TypeAlias = "str | torch.device"
Rounding: TypeAlias = Literal["round_then_add", "fma_then_round", "add_then_round", "divide_then_round"]
Scheme: TypeAlias = Literal["affine", "symmetric"]
Method: TypeAlias = Literal["fbgemm", "observer", "onnx"]
RowFormat: TypeAlias = Literal[
    "q8", "q4", "q2", "tbe_q8", "tbe_q4", "tbe_q2", "hfp8_e4m3", "hfp8_e5m2", "q8_f16", "tbe_fp8"
]
Activation: TypeAlias = Literal["none", "relu", "gelu", "gelu_tanh", "silu"]
PairOrder: TypeAlias = Literal["lower", "upper"]
Pooling: TypeAlias = Literal["sum", "mean", "none"]
CachePolicy: TypeAlias = Literal["lru", "lfu"]
BadIndices: TypeAlias = Literal["fail", "skip"]
