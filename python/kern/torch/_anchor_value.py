"""The anchor's value, which shows when a loop over `parameters()` took the anchor for the tables.

A moving average, an initialisation or a penalty that goes through a model's parameters meets only the anchor.
So the anchor holds a stamp: a small number that is never 0, and changes with each step of the tables. Such a
loop then changes the stamp, or gives it a gradient other than 0, and the module refuses to go on.

The stamp depends on the step alone, so that equal modules have equal parameters. A copy between modules that
have taken as many steps leaves it as it was, so the anchor also counts the writes to it.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NoReturn, TypeGuard

import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version

# Each stamp, and each difference of two, is exact in f16 and bf16. The signs alternate, so that no average of
# stamps is near one of them.
_STAMPS = tuple((-1 if place % 2 else 1) * (64 + place // 2) * 2.0**-11 for place in range(127))

# Averaging two equal stamps may round by this much, and has missed nothing.
_TOLERANCE = 2.0**-14

# Reading a GPU's memory waits for the GPU, so only one call in so many does. The number is prime, so that it
# falls in step with no loop.
_CALLS_PER_WAIT = 97

_PLAIN_DATA: Any = Tensor.data

_WAY_OUT = (
    "leave out the parameters whose names end in `anchor`, and {}; or make the EmbeddingBags without an "
    "optimizer"
)


class Anchor(nn.Parameter):
    """A Parameter whose version also counts the writes through its `data`."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        is_moved = (value.dtype, value.device) != (self.dtype, self.device)
        if not (is_moved or value.untyped_storage() is self.untyped_storage()):
            increment_version(self)
        _PLAIN_DATA.__set__(self, value)


def uncounted(anchor: Tensor) -> Tensor:
    """An alias of the anchor, through which its module writes."""
    alias: Tensor = _PLAIN_DATA.__get__(anchor)
    return alias


def count_writes(anchor: Tensor) -> int:
    return 0 if anchor.is_inference() else anchor._version


def stamp_of(step: int) -> float:
    return _STAMPS[step % len(_STAMPS)]


@cache
def as_addend(difference: float) -> Tensor:
    """Adding this takes a third of the time of adding a Python number."""
    return torch.tensor(difference, dtype=torch.float32, device="cpu")


def is_readable(anchor: Tensor | None) -> TypeGuard[Tensor]:
    """Whether this is still a plain anchor, and not what FSDP, a compiler or the meta device made of it."""
    return (
        anchor is not None
        and type(anchor) in (Anchor, nn.Parameter, Tensor)
        and anchor.numel() == 1
        and not anchor.is_meta
    )


def write_stamp(anchor: Tensor, stamp: float) -> None:
    with torch.inference_mode(anchor.is_inference()):
        uncounted(anchor).fill_(stamp)


def has_stamp(anchor: Tensor, stamp: float) -> bool:
    return abs(anchor.item() - stamp) <= _TOLERANCE


def refuse_written_anchor() -> NoReturn:
    raise RuntimeError(
        "the `anchor` of fused tables was written, as by a moving average or an initialisation over "
        "parameters(), which cannot reach the tables: "
        + _WAY_OUT.format("write to the tables through `weights` or state_dict()")
        + ". The module works again once it has loaded a state_dict."
    )


def require_no_penalty(gradient: Tensor) -> None:
    """Lookups give the anchor a gradient of 0, so any other comes from a term that was meant for the tables.

    A NaN is let through: `0 * anchor` gives one when a GradScaler overflows.
    """
    if abs(gradient.item()) > 0:
        raise RuntimeError(
            "the loss uses the `anchor` of fused tables, as a penalty over parameters() does, which cannot "
            "reach the tables: " + _WAY_OUT.format("give kern.Optimizer a weight_decay")
        )


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class ReadSchedule:
    """Says when a check may read a tensor on a GPU: at the first call, and seldom after it."""

    def __init__(self) -> None:
        self.calls_left = 0

    def is_due(self, tensor: Tensor) -> bool:
        if is_capturing(tensor):
            return False
        self.calls_left = (self.calls_left - 1) % _CALLS_PER_WAIT
        return self.calls_left == _CALLS_PER_WAIT - 1
