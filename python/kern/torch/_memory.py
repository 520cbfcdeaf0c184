"""Memory for tables."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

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


def on_huge_pages(table: Tensor) -> Tensor:
    """A copy in memory from zeros(), if that is faster. Memory that processes share stays shared."""
    if not _suits_huge_pages(table.nbytes, table.device) or table.is_shared():
        return table
    return zeros(table.shape, table.dtype, table.device).copy_(table.detach())


def _suits_huge_pages(size: int, device: torch.device) -> bool:
    return device.type == "cpu" and size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")
