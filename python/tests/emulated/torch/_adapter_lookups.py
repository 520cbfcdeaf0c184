# The emulated package appends this file to kern/torch/_adapter_lookups.py: see seam.c.
import torch


def _is_readable(x: torch.Tensor) -> bool:
    return False
