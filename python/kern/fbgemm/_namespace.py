"""The namespace torch.ops.fbgemm."""

import os
from typing import Any

import torch


def has_real_operators() -> bool:
    """A program can load FBGEMM's libraries by their paths, without importing its package."""
    return any(os.path.basename(path).startswith("fbgemm_gpu") for path in torch.ops.loaded_libraries)


def explain_missing_operators() -> None:
    torch.ops.fbgemm.__class__ = _Operators


class _Operators(torch._ops._OpNamespace):
    """PyTorch's own error would suggest a fault in FBGEMM's installation."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise AttributeError(f"kern.fbgemm lacks the operator torch.ops.fbgemm.{name}") from None
