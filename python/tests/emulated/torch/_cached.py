# The emulated package appends this file to kern/torch/_cached.py: see seam.c.
from collections.abc import Sequence

import torch

from kern._libraries import EmulatedStream


class SideStream:
    def __init__(self, gpu: torch.device) -> None:
        self._stream = EmulatedStream()

    def reading(self, tensors: Sequence[torch.Tensor]) -> EmulatedStream:
        return self._stream


def can_cache(device: torch.device) -> bool:
    return device.type == "cpu"
