"""Memory for tables."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from kern import _native
from kern._runtime import device_number
from kern._types import Device

_HUGE_PAGE = 2 << 20
_PINNED: WeakValueDictionary[int, Any] = WeakValueDictionary()  # what pinned_empty() gave, by address


def resolve(device: Device | None) -> torch.device:
    """The device that PyTorch would put a tensor on, with its index."""
    return torch.empty(0, device=device).device


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A zeroed tensor. A large one on the CPU gets huge pages, which spare a lookup most of its TLB misses.

    As in kern_alloc_table(), its end lies on small pages unless a whole huge page adds at most a 32nd.
    """
    count = math.prod(shape)
    size = count * dtype.itemsize
    if not _suits_huge_pages(size, device):
        return torch.zeros(shape, dtype=dtype, device=device)
    on_huge_pages = (size + min(size // 32, _HUGE_PAGE - 1)) // _HUGE_PAGE * _HUGE_PAGE
    memory = mmap.mmap(-1, max(size, on_huge_pages) + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    to_boundary = -torch.frombuffer(memory, dtype=torch.uint8).data_ptr() % _HUGE_PAGE
    with contextlib.suppress(OSError):  # Linux may have been built without huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)  # Linux may be set to give every mapping huge pages
        memory.madvise(mmap.MADV_HUGEPAGE, to_boundary, on_huge_pages)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=to_boundary).view(*shape).detach()


def pinned(tensor: Tensor, dtype: torch.dtype, gpu: torch.device) -> Tensor:
    """The tensor in host memory that the GPU's kernels can reach: itself, if it is there already.

    A tensor that has no values yet becomes zeros.
    """
    if tensor.is_cpu and tensor.dtype == dtype and tensor.is_contiguous() and _is_pinned(tensor):
        return tensor
    new = pinned_empty(tensor.shape, dtype, gpu)
    return new.zero_() if tensor.is_meta else new.copy_(tensor)


def pinned_empty(shape: Sequence[int], dtype: torch.dtype, gpu: torch.device) -> Tensor:
    """Pinned memory of the exact size. PyTorch's allocator would round up to a power of two, and keep it."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    owner, address = _native.host_alloc(device_number(gpu), size)
    memory: Any = (ctypes.c_ubyte * size).from_address(address)
    memory.owner = owner  # the tensor's storage keeps `memory` alive
    _PINNED[address] = memory
    return torch.frombuffer(memory, dtype=dtype).view(*shape).detach()


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.untyped_storage().data_ptr() in _PINNED or tensor.is_pinned()


def keeping_huge_pages(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Wraps the function that Module.to() and its like apply, so that new tables come from zeros()."""

    def converted(table: Tensor) -> Tensor:
        new = convert(table)
        if new is table or not _suits_huge_pages(new.nbytes, new.device):
            return new
        return zeros(new.shape, new.dtype, new.device).copy_(new)

    return converted


def _suits_huge_pages(size: int, device: torch.device) -> bool:
    return device.type == "cpu" and size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")
