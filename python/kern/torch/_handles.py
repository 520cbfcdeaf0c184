"""Handles, by which an operator reaches a module whose state a graph cannot hold."""

from __future__ import annotations

import secrets
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

_MODULES: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()


def new_handle(module: nn.Module) -> Tensor:
    """A handle is a tensor, so that modules share compiled code. Its random value is this process's own."""
    key = secrets.randbits(63)
    _MODULES[key] = module
    with torch.inference_mode(False):
        return torch.tensor([key], device="cpu")


def module_of(handle: Tensor) -> Any:
    module = _MODULES.get(int(handle))
    if module is None:
        raise RuntimeError("a kern module that this graph calls was deleted, or is in another process")
    return module
