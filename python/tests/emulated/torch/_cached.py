# The emulated package appends this file to kern/torch/_cached.py: see seam.c.
import torch


def can_cache(device: torch.device) -> bool:
    return device.type == "cpu"
