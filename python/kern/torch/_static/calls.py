"""The calls that a calibrated model accepts, and how a calibration batch becomes a call."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kern.torch._static.outlines import Outline, described, filled, in_order_of, is_constant, outline_of


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def calls_in(calibration: Any) -> Iterator[Call]:
    """Reads `calibration` once, and only as far as the result is read."""
    is_one_batch = isinstance(calibration, Tensor | Mapping) or hasattr(calibration, "__array__")
    is_iterable = isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__")
    if is_one_batch or isinstance(calibration, str | bytes) or not is_iterable:
        raise TypeError(
            "calibration must be an iterable of batches, such as a list or a DataLoader, not "
            f"{type(calibration).__name__}" + (": for one batch, give [batch]" if is_one_batch else "")
        )
    return (_as_call(batch, number) for number, batch in enumerate(calibration))


def _as_call(batch: object, number: int) -> Call:
    if isinstance(batch, Tensor):
        return Call((batch,), {})
    if isinstance(batch, tuple | list):  # a DataLoader makes lists of tuples
        return Call(tuple(batch), {})
    if isinstance(batch, Mapping):
        return Call((), dict(batch))
    raise TypeError(
        f"calibration batch {number} must be a tensor, a tuple or list of arguments, or a dict of keywords, "
        f"not {type(batch).__name__}"
    )


@dataclass(frozen=True)
class Signature:
    """The arguments that a model was calibrated with. A graph takes their tensors, in order.

    Attributes:
        positional: The names of the parameters of forward() that can be given by position.
        defaults: Its defaults that are constants. To give one of them is the same as to leave it out.
        inputs: The outline of each other argument.
        tensor_names: What messages call each tensor.
        takes_any_key_order: Whether the keys of a dict may come in another order than in its outline.
    """

    positional: Sequence[str]
    defaults: Mapping[str, object]
    inputs: Mapping[str, Outline]
    tensor_names: Sequence[str]
    takes_any_key_order: bool = False

    @staticmethod
    def of(model: nn.Module, call: Call) -> Signature:
        declared = inspect.signature(model.forward)
        try:
            declared.bind(*call.args, **call.kwargs)
        except TypeError as error:
            raise TypeError(
                f"a calibration batch must hold the arguments of {type(model).__name__}.forward(), and no "
                f"labels beside them: {error}"
            ) from None
        parameters = declared.parameters.values()
        positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        defaults = {p.name: p.default for p in parameters if is_constant(p.default)}
        inputs, names = {}, []
        for name, value in Signature(positional, defaults, {}, ())._given(call).items():
            tensors: list[Tensor] = []
            inputs[name] = outline_of(value, tensors, f"the argument {name!r}")
            names += [name] if isinstance(value, Tensor) else [f"{name}[{i}]" for i in range(len(tensors))]
        if not names:
            raise ValueError("a calibration batch must hold at least one tensor")
        return Signature(positional, defaults, inputs, names)

    def tensors_of(self, call: Call) -> list[Tensor]:
        """Refuses a call for which the model might have taken another path than the one in its graph."""
        given = self._given(call)
        tensors: list[Tensor] = []
        if given.keys() != self.inputs.keys():
            raise TypeError(
                f"the model was calibrated with the arguments {list(self.inputs)}, and must be called with "
                f"the same, not with {list(given)}"
            )
        for name, expected in self.inputs.items():
            value = in_order_of(expected, given[name]) if self.takes_any_key_order else given[name]
            found = outline_of(value, tensors, name)
            if found != expected:
                raise TypeError(
                    f"{name} must be {described(expected)}, as in calibration, not {described(found)}"
                )
        for name, tensor in zip(self.tensor_names, tensors, strict=True):
            if not tensor.is_cpu:
                raise ValueError(f"a calibrated model is for the CPU, but {name} is on {tensor.device}")
        return tensors

    def with_tensors(self, call: Call, tensors: Iterable[Tensor]) -> Call:
        """The inverse of tensors_of(), which takes from `call` how each argument is passed."""
        rest = iter(tensors)
        new = {name: filled(outline, rest) for name, outline in self.inputs.items()}
        args = tuple(new.get(self._name_at(i), value) for i, value in enumerate(call.args))
        return Call(args, {name: new.get(name, value) for name, value in call.kwargs.items()})

    def _name_at(self, position: int) -> str:
        return self.positional[position] if position < len(self.positional) else f"args[{position}]"

    def _given(self, call: Call) -> dict[str, Any]:
        named = {self._name_at(i): value for i, value in enumerate(call.args)}
        for name, value in call.kwargs.items():
            if name in named:
                raise TypeError(f"the argument {name!r} was given both by position and by name")
            named[name] = value
        return {
            name: value
            for name, value in named.items()
            if not (name in self.defaults and is_constant(value) and value == self.defaults[name])
        }


class Sizes:
    """The sizes of inputs for which a graph is right.

    Args:
        conditions: Python expressions, in which `shapes[i][d]` is dimension d of tensor i.
    """

    def __init__(self, conditions: Sequence[str]) -> None:
        self.conditions = list(conditions)
        self._all_hold = _compiled(" and ".join(f"({each})" for each in conditions) or "True")

    def allow(self, tensors: Sequence[Tensor]) -> bool:
        return self._all_hold([tensor.shape for tensor in tensors])

    def require(self, tensors: Sequence[Tensor], names: Sequence[str]) -> None:
        if self.allow(tensors):
            return
        shapes = [tuple(tensor.shape) for tensor in tensors]
        broken = next(each for each in self.conditions if not _compiled(each)(shapes))
        readable = re.sub(r"shapes\[(\d+)\]", lambda match: f"{names[int(match[1])]}.shape", broken)
        found = ", ".join(f"{name} has the shape {shape}" for name, shape in zip(names, shapes, strict=True))
        advice = "convert the model with batches of that shape"
        if re.match(r"shapes\[\d+\]\[0\] == ", broken):
            advice += ". If the first calibration batch had one sample, 2 or more may let the batch size vary"
        raise ValueError(
            f"the graph that torch.export made of the model is right only if {readable}, but {found}: "
            + advice
        )


@functools.lru_cache(maxsize=64)
def _compiled(condition: str) -> Callable[[Sequence[Sequence[int]]], bool]:
    function: Callable[..., bool] = eval(f"lambda shapes: {condition}", {"math": math, "torch": torch})
    return function
