"""What convert() tells its caller."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class FloatLayer:
    """A layer whose weights stayed in float.

    Attributes:
        name: As in `model.named_modules()`.
        bytes: Of its weights, without biases. A weight that layers share counts for the first of them.
        declined: Whether `where` declined it.
    """

    name: str
    reason: str
    bytes: int
    declined: bool = False


@dataclass(frozen=True)
class ConversionReport:
    """What convert() did. Its str() is a summary, with a line for each reason.

    Attributes:
        converted: The names of the layers that were replaced.
        heads: Those of them that got 8 bits in the place of 4.
        left: The layers that stayed in float. Norms and biases are not listed.
    """

    converted: tuple[str, ...]
    heads: tuple[str, ...]
    left: tuple[FloatLayer, ...]

    @property
    def left_bytes(self) -> int:
        return _total(self.left)

    def __str__(self) -> str:
        summary = f"converted {_layers(len(self.converted))}"
        if self.heads:
            summary += f" (with 8 bits for {_some(self.heads)})"
        if not self.left:
            return f"{summary}, and left none in float"
        by_reason: dict[str, list[FloatLayer]] = {}
        for layer in self.left:
            by_reason.setdefault(layer.reason, []).append(layer)
        lines = [
            f"  {_total(layers):,} bytes in {_some([layer.name for layer in layers])}: {reason}"
            for reason, layers in sorted(by_reason.items(), key=lambda item: -_total(item[1]))
        ]
        left = f"left {len(self.left)} in float, with {self.left_bytes:,} bytes of weights:"
        return "\n".join([f"{summary}, and {left}", *lines])


class FloatLayersWarning(UserWarning):
    """convert() left weights in float, and was not given a `report` to tell."""


def _total(layers: Iterable[FloatLayer]) -> int:
    return sum(layer.bytes for layer in layers)


def _layers(count: int) -> str:
    return "1 layer" if count == 1 else f"{count} layers"


def _some(names: list[str] | tuple[str, ...]) -> str:
    shown = ", ".join(name or "the model itself" for name in names[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"
