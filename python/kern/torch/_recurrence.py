"""All the steps of a recurrent layer in one direction. As one operator they fix no length in a graph."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from kern import _native
from kern.torch._library import define, is_traced
from kern.torch._linear_ops import apply_expanded
from kern.torch._recurrent_steps import NUMPY_STEPS, Floats, next_state

Function = TypeVar("Function", bound=Callable[..., Any])
Rows = TypeVar("Rows", Tensor, Floats)

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_LEAST_SHARED_PRODUCTS = 1 << 19  # fewer take a few microseconds, which threads would not shorten


class Direction(NamedTuple):
    """The operator's arguments after the gates and the state."""

    batch_sizes: list[int] | None  # of a packed sequence, whose gates are [row, gate], not [step, row, gate]
    hh: Tensor  # the packed weights that multiply h
    bias: Tensor | None
    hr: Tensor | None  # the packed weights that project h
    widths: Sequence[int]  # of the state's parts
    form: str
    mode: str
    is_reversed: bool

    @staticmethod
    def of(batch_sizes: Tensor | None, *others: Any) -> Direction:
        return Direction(None if batch_sizes is None else batch_sizes.tolist(), *others)


def never_compiled(function: Function) -> Function:
    """After a graph break, torch.compile would trace the function and rewrite its NumPy calls.

    torch.compiler.disable() alone would import the compiler, which takes seconds.
    """
    disabled = torch._disable_dynamo(function)  # type: ignore[attr-defined]

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments)

    return cast(Function, call)


@never_compiled
def recur(gates: Tensor, state: list[Tensor], *arguments: Any) -> list[Tensor]:
    """The output, and then the last state, all float32.

    Args:
        gates: The inputs' share of the gates.
        state: The first state. An empty list stands for zeros.
        arguments: Those of Direction.of().
    """
    direction = Direction.of(*arguments)
    batch = batch_size(gates, direction.batch_sizes)
    check_state(state, [(batch, width) for width in direction.widths])
    if not gates.is_cpu:
        return _with_expanded_weights(gates, state, direction, _expanded_weights(direction))
    output, last = (
        gates.new_empty((*gates.shape[:-1], direction.widths[0])),
        own_state(state, (batch,), direction.widths),
    )
    serve(gates.numpy(force=True), output.numpy(), last, direction)
    return [output, *map(torch.from_numpy, last)]


def batch_size(sequences: Tensor, batch_sizes: Tensor | list[int] | None) -> int:
    if sequences.shape[0] == 0:
        raise RuntimeError("a sequence needs at least one step")
    return sequences.shape[1] if batch_sizes is None else int(batch_sizes[0])


def check_state(state: list[Tensor], shapes: Sequence[tuple[int, ...]]) -> None:
    if state and (found := [part.shape for part in state]) != shapes:
        raise RuntimeError(
            f"the state must have the shapes {shapes}, not {[tuple(shape) for shape in found]}"
        )


def _runs(x: Rows, direction: Direction) -> list[Rows]:
    """Views of [step, row, column], one for each run of steps with one batch size, in the order taken."""
    if direction.batch_sizes is None:
        return [x]
    runs, end = [], 0
    for size, run in itertools.groupby(direction.batch_sizes):
        steps = len(list(run))
        start, end = end, end + steps * size
        runs.append(x[start:end].reshape(steps, size, x.shape[1]))
    if end != x.shape[0]:
        raise RuntimeError(f"a packed sequence's batch sizes add up to {end}, but it has {x.shape[0]} rows")
    return runs[_order(direction)]


def _order(direction: Direction) -> slice:
    return slice(None, None, -1 if direction.is_reversed else 1)


# ---- On the CPU ----


def own_state(state: list[Tensor], rows: tuple[int, ...], widths: Sequence[int]) -> list[Floats]:
    """A copy of the first state, for serve() to update."""
    copies = [part.numpy(force=True).copy() for part in state]
    return copies or [np.zeros((*rows, width), np.float32) for width in widths]


@np.errstate(all="ignore")  # infinities and NaNs pass through, as in PyTorch
def serve(gates: Floats, output: Floats, state: list[Floats], direction: Direction) -> None:
    """Fills `output`, and turns the first `state` into the last."""
    _, hh, bias, hr, _, _, mode, _ = direction
    order = _order(direction)
    for inputs, outputs in zip(_runs(gates, direction), _runs(output, direction), strict=True):
        h, *c = [part[: inputs.shape[1]] for part in state]  # the other sequences keep their state
        unprojected = h if hr is None else np.empty_like(c[0])
        step, times_h = NUMPY_STEPS[mode](unprojected, *c), product(h, hh, bias)
        project = None if hr is None else product(unprojected, hr, None)
        for position in range(len(inputs))[order]:
            step(inputs[position], times_h())
            if project is not None:
                h[:] = project()
            outputs[position] = h


def product(x: Floats, packed: Tensor, bias: Tensor | None) -> Callable[[], Floats]:
    """Gives a function that applies a linear layer to what `x` then holds."""
    if x.size // x.shape[-1] * packed.numel() < _LEAST_SHARED_PRODUCTS:
        return partial(_native.stored_linear, x, packed, bias, "none")
    tensor = torch.from_numpy(x)  # which makes a call slower, and gives it PyTorch's threads
    return lambda: _native.stored_linear(tensor, packed, bias, "none").numpy()


# ---- On other devices, and in graphs and gradients ----


def _expanded_weights(direction: Direction) -> tuple[Tensor, Tensor | None]:
    unpack, width, cells = torch.ops.kern.unpack_weights, direction.widths[0], direction.widths[-1]
    hh = unpack(direction.hh, _GATES[direction.mode] * cells, width, direction.form)
    return hh, None if direction.hr is None else unpack(direction.hr, width, cells, direction.form)


def _with_expanded_weights(
    gates: Tensor, state: list[Tensor], direction: Direction, weights: tuple[Tensor, Tensor | None]
) -> list[Tensor]:
    """recur() in PyTorch's own operations, for other devices and for gradients."""
    hh, hr = weights
    order = _order(direction)
    state = state or [
        gates.new_zeros(batch_size(gates, direction.batch_sizes), width) for width in direction.widths
    ]
    outputs = []
    for inputs in _runs(gates, direction):
        count = inputs.shape[1]
        live = [part[:count] for part in state]
        for from_input in inputs.unbind()[order]:
            live = next_state(
                direction.mode, from_input, apply_expanded(live[0], hh, direction.bias, "none"), live
            )
            if hr is not None:
                live[0] = apply_expanded(live[0], hr, None, "none")
            outputs.append(live[0])
        state = [torch.cat([new, old[count:]]) for new, old in zip(live, state, strict=True)]
    return [torch.cat(outputs[order]).view(*gates.shape[:-1], direction.widths[0]), *state]


def _fake_recur(gates: Tensor, state: list[Tensor], *arguments: Any) -> list[Tensor]:
    batch_sizes, _, _, _, widths, *_ = arguments
    if batch_sizes is None:
        batch = gates.shape[1]
    else:
        batch = state[0].shape[0] if state else torch.library.get_ctx().new_dynamic_size()  # type: ignore[assignment]
    output = gates.new_empty((*gates.shape[:-1], widths[0]))
    return [output, *(gates.new_empty(batch, width) for width in widths)]


def _gradients(of_results: list[Tensor], gates: Tensor, state: list[Tensor], *arguments: Any) -> list[Tensor]:
    """Those of the gates and of the state. It repeats the steps in float, as if no h had been quantized."""
    direction = Direction.of(*arguments)
    weights = _expanded_weights(direction)
    _, backward, *_ = torch.func.vjp(
        partial(_with_expanded_weights, direction=direction, weights=weights), gates, state
    )
    of_gates, of_state = backward(of_results)
    return [gradient.contiguous() for gradient in (of_gates, *of_state)]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    gates, state, batch_sizes, hh, bias, hr, *ctx.constants = inputs
    ctx.save_for_backward(gates, batch_sizes, hh, bias, hr, *state)


def _backward(ctx: Any, of_results: list[Tensor]) -> tuple[Any, ...]:
    gates, batch_sizes, hh, bias, hr, *state = ctx.saved_tensors
    gradients = torch.ops.kern.recur_backward if is_traced(gates) else _gradients
    of_gates, *of_state = gradients(list(of_results), gates, state, batch_sizes, hh, bias, hr, *ctx.constants)
    return of_gates, of_state, *[None] * len(Direction._fields)


_ARGUMENTS = (
    "Tensor gates, Tensor[] state, Tensor? batch_sizes, Tensor hh, Tensor? bias, Tensor? hr, int[] widths, "
    "str form, str mode, bool is_reversed"
)
define(
    f"recur({_ARGUMENTS}) -> Tensor[]", recur, _fake_recur, setup_context=_setup_context, backward=_backward
)
define(
    f"recur_backward(Tensor[] gradients, {_ARGUMENTS}) -> Tensor[]",
    _gradients,
    lambda _, gates, state, *arguments: [x.new_empty(x.shape) for x in (gates, *state)],
)
