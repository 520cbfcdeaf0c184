"""Checks of the modules' arguments."""

from __future__ import annotations

from typing import Any, get_args

import torch


def require_type(name: str, value: object, kind: type, hint: str = "") -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}{hint}")


def require_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a Literal."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")


def require_dtype(name: str, dtype: object, choices: tuple[torch.dtype, ...]) -> None:
    if dtype not in choices:
        raise TypeError(f"{name} must be one of {choices}, not {dtype!r}")


def without_undershoot(rate: float) -> float:
    """A schedule that decays to 0, such as LinearLR, can end a rounding error below it."""
    return 0.0 if -1e-12 < rate < 0 else rate
