# The emulated package appends this file to kern/fbgemm/_training_buffers.py: see seam.c.
from collections.abc import Sequence

import torch


def mapped_zeros(shape: Sequence[int], dtype: torch.dtype, gpu: torch.device) -> torch.Tensor:
    """To the extension, mapped memory is a CUDA tensor like any other."""
    return torch.zeros(shape, dtype=dtype)
