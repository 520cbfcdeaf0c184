"""What a case becomes once it has data on the card, and how its results are compared."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from kit.clock import Call

CHECKED_TURN = 0  # no timed call has this turn's input


class Mismatch(Exception):
    """An output is not what it should be."""


@dataclass
class Contender:
    """One way of doing a case's work."""

    call: Call
    outputs: Callable[[], list[Tensor]]  # of CHECKED_TURN, in kern's layout, whatever has run before
    tolerance: float = 0  # for a peer, as a share of 1 + the size of kern's value


Ways: TypeAlias = dict[str, Contender]


class Workload(ABC):
    kern: Contender
    counted_bytes: float  # what a call counts as moving, when it is held against the copy bandwidth
    lookups: float = 0  # the rows that a call looks up
    ring: int = 1  # the different inputs that timed calls take in turn

    @abstractmethod
    def expected(self) -> list[Tensor]:
        """What kern's CPU kernels give for CHECKED_TURN, on the card."""

    @abstractmethod
    def peers(self) -> dict[str, Callable[[], Ways]]:
        """For each peer, a function that prepares its ways of doing the work. The fastest will count."""

    @abstractmethod
    def ceilings(self) -> dict[str, Call]:
        """Variants of a bare kernel that moves the same bytes. The fastest will count."""


def require_same_bits(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Spoils `found`. The allocator hands its memory out again, and a kernel that then wrote nothing would
    seem to be right."""
    for number, (ours, cpus) in enumerate(zip(found, expected, strict=True)):
        if (ours.shape, ours.dtype) != (cpus.shape, cpus.dtype):
            raise Mismatch(f"output {number} is {ours.dtype} {ours.shape}, not {cpus.dtype} {cpus.shape}")
        ours, cpus = ours.reshape(-1), cpus.reshape(-1)
        differs = ours.view(torch.uint8) != cpus.view(torch.uint8)
        if differs.any():
            first = int(differs.view(torch.uint8).argmax()) // ours.element_size()
            raise Mismatch(
                f"output {number} differs from the CPU's, first at element {first} of {len(ours)}: "
                f"{ours[first].item()}, not {cpus[first].item()}"
            )
        ours.view(torch.uint8).bitwise_not_()


def require_close(peer: Contender, expected: Sequence[Tensor]) -> None:
    """Codes, which are integers, may differ by `peer.tolerance` itself."""
    for number, (theirs, ours) in enumerate(zip(peer.outputs(), expected, strict=True)):
        if theirs.shape != ours.shape:
            raise Mismatch(f"output {number} has the shape {theirs.shape}, not {ours.shape}")
        if torch.equal(theirs.to(ours.dtype), ours):
            continue
        error = (theirs.float() - ours.float()).abs_()
        if ours.is_floating_point():
            error /= ours.float().abs().add_(1)
        worst = float(error.max())
        if peer.tolerance == 0 or not worst <= peer.tolerance:
            raise Mismatch(f"output {number} is off by {worst:.3g}, and may be by {peer.tolerance:.3g}")
