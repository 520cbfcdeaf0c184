"""PyTorch's way of doing the observer cases. pytorch.c runs this inside kern-bench."""

import ctypes
import functools
import warnings
from typing import Any

import torch
from torch.ao import quantization

warnings.simplefilter("ignore")  # PyTorch is retiring its observers

BY_KIND = (
    quantization.MinMaxObserver,
    quantization.MovingAverageMinMaxObserver,
    quantization.HistogramObserver,
)


@functools.lru_cache(maxsize=1)
def set_up(kind: int, address: int, outer: int, channels: int, inner: int) -> tuple[Any, torch.Tensor]:
    """An observer that has seen the input once, and the input."""
    memory = (ctypes.c_float * (outer * channels * inner)).from_address(address)
    x = torch.frombuffer(memory, dtype=torch.float32).view(outer, channels, inner)
    if outer == 1:
        x = x[0]  # with its channels first, a tensor is not copied
    axis = x.dim() - 2
    observer = quantization.PerChannelMinMaxObserver(ch_axis=axis) if channels > 1 else BY_KIND[kind]()
    observer(x)
    return observer, x


def run(kind: int, chooses: bool, src: int, outer: int, channels: int, inner: int, dst: int) -> int:
    observer, x = set_up(kind, src, outer, channels, inner)
    if chooses:
        first, second = observer.calculate_qparams()
    else:
        observer(x)
        first, second = observer.min_val, observer.max_val
    ctypes.memmove(dst, first.data_ptr(), 4 * channels)
    ctypes.memmove(dst + 4 * channels, second.data_ptr(), 4 * channels)
    return 1


INT, INT64, POINTER = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p
RUN_FROM_C = ctypes.CFUNCTYPE(INT, INT, ctypes.c_bool, POINTER, INT64, INT64, INT64, POINTER)(run)
