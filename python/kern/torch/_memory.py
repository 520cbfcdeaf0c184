"""Memory for tables."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern._runtime import device_number
from kern._types import Device

_HUGE_PAGE = 2 << 20


def resolve(device: Device | None) -> torch.device:
    """The device that PyTorch would put a tensor on, with its index."""
    return torch.empty(0, device=device).device


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A large CPU tensor gets huge pages, which spare a gather most of its TLB misses."""
    count = math.prod(shape)
    if not _suits_huge_pages(count * dtype.itemsize, device):
        return torch.zeros(shape, dtype=dtype, device=device)
    memory = mmap.mmap(-1, count * dtype.itemsize + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # the kernel may have been built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    to_boundary = -torch.frombuffer(memory, dtype=torch.uint8).data_ptr() % _HUGE_PAGE
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=to_boundary).view(*shape).detach()


def pinned_empty(shape: Sequence[int], dtype: torch.dtype, gpu: torch.device) -> Tensor:
    """A CPU tensor that the GPU's kernels can reach. PyTorch's own would be rounded up to a power of two."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    owner, address = _native.host_alloc(device_number(gpu), size)
    memory: Any = (ctypes.c_ubyte * size).from_address(address)
    memory.owner = owner  # the tensor's storage keeps `memory` alive
    return torch.frombuffer(memory, dtype=dtype).view(*shape).detach()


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
