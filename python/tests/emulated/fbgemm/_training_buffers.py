# The emulated package appends this file to kern/fbgemm/_training_buffers.py: see seam.c.
import ctypes
import math
import weakref
from collections.abc import Sequence

import torch

from kern._libraries import runtime_function


def mapped_zeros(shape: Sequence[int], dtype: torch.dtype, gpu: torch.device) -> torch.Tensor:
    """Managed memory, which the seam presents as a CUDA tensor. It would leave pinned memory on the host."""
    size, address = math.prod(shape) * dtype.itemsize, ctypes.c_void_p()
    assert runtime_function("MallocManaged")(ctypes.byref(address), ctypes.c_size_t(size), 1) == 0
    memory = (ctypes.c_ubyte * size).from_address(address.value)
    weakref.finalize(memory, runtime_function("Free"), address).atexit = False
    return torch.frombuffer(memory, dtype=dtype).view(*shape).detach().zero_()
