"""All the steps of a recurrent layer in one direction. As one operator they fix no length in a graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kern import _native
from kern.torch._library import define, is_traced
from kern.torch._linear_ops import apply_expanded
from kern.torch._recurrent_steps import NUMPY_STEPS, next_state

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class Direction(NamedTuple):
    """The operator's arguments after the gates and the state."""

    batch_sizes: Tensor | None  # of a packed sequence, whose gates are [row, gate] and not [step, row, gate]
    hh: Tensor  # the packed weights that multiply h
    bias: Tensor | None
    hr: Tensor | None  # the packed weights that project h
    widths: Sequence[int]  # of the state's parts
    form: str
    mode: str
    is_reversed: bool


def recur(gates: Tensor, state: list[Tensor], *arguments: Any) -> list[Tensor]:
    """The output, and then the last state, all float32.

    Args:
        gates: The inputs' share of the gates.
        state: The first state. An empty list stands for zeros.
        arguments: The fields of a Direction.
    """
    direction = Direction(*arguments)
    if gates.shape[0] == 0:
        raise RuntimeError("a sequence needs at least one step")
    shapes = [(_batch_size(gates, direction), width) for width in direction.widths]
    if state and (found := [tuple(part.shape) for part in state]) != shapes:
        raise RuntimeError(f"each layer's state must have the shapes {shapes}, not {found}")
    if gates.is_cpu:
        return _serve(gates, state, direction)
    return _with_expanded_weights(gates, state, direction, _expanded_weights(direction))


def _batch_size(gates: Tensor, direction: Direction) -> int:
    return gates.shape[1] if direction.batch_sizes is None else int(direction.batch_sizes[0])


def _zeros(gates: Tensor, direction: Direction) -> list[Tensor]:
    return [gates.new_zeros(_batch_size(gates, direction), width) for width in direction.widths]


def _runs(x: Tensor, direction: Direction) -> list[Tensor]:
    """Views of [step, row, column], one for each run of steps that have the same batch size."""
    if direction.batch_sizes is None:
        return [x]
    shapes = [(len(list(run)), size) for size, run in itertools.groupby(direction.batch_sizes.tolist())]
    blocks = x.split([steps * size for steps, size in shapes])  # type: ignore[no-untyped-call]
    return [block.unflatten(0, shape) for block, shape in zip(blocks, shapes, strict=True)]


@np.errstate(all="ignore")  # infinities and NaNs pass through, as in PyTorch
def _serve(gates: Tensor, state: list[Tensor], direction: Direction) -> list[Tensor]:
    step, linear, hh, hr = NUMPY_STEPS[direction.mode], _native.stored_linear, direction.hh, direction.hr
    bias = None if direction.bias is None else direction.bias.float()
    order = slice(None, None, -1 if direction.is_reversed else 1)
    output = gates.new_empty((*gates.shape[:-1], direction.widths[0]))
    state = [part.detach().clone(memory_format=torch.contiguous_format) for part in state] or _zeros(
        gates, direction
    )
    for inputs, outputs in zip(
        _runs(gates.detach(), direction)[order], _runs(output, direction)[order], strict=True
    ):
        rows = [part.numpy()[: inputs.shape[1]] for part in state]  # the other sequences keep their state
        live = rows
        for from_input, h in zip(inputs.numpy()[order], outputs.numpy()[order], strict=True):
            # A tensor as the first argument gives the product PyTorch's threads.
            live = step(from_input, linear(torch.from_numpy(live[0]), hh, bias, "none").numpy(), live)
            if hr is not None:
                live[0] = linear(torch.from_numpy(live[0]), hr, None, "none").numpy()
            h[:] = live[0]
        for row, last in zip(rows, live, strict=True):
            row[:] = last
    return [output, *state]


def _expanded_weights(direction: Direction) -> tuple[Tensor, Tensor | None]:
    unpack, width, cells = torch.ops.kern.unpack_weights, direction.widths[0], direction.widths[-1]
    hh = unpack(direction.hh, _GATES[direction.mode] * cells, width, direction.form)
    return hh, None if direction.hr is None else unpack(direction.hr, width, cells, direction.form)


def _with_expanded_weights(
    gates: Tensor, state: list[Tensor], direction: Direction, weights: tuple[Tensor, Tensor | None]
) -> list[Tensor]:
    """recur() in PyTorch's own operations, for other devices and for gradients."""
    hh, hr = weights
    order = slice(None, None, -1 if direction.is_reversed else 1)
    state, outputs = state or _zeros(gates, direction), []
    for inputs in _runs(gates, direction)[order]:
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
    direction = Direction(*arguments)
    if direction.batch_sizes is None:
        batch = gates.shape[1]
    else:
        batch = state[0].shape[0] if state else torch.library.get_ctx().new_dynamic_size()  # type: ignore[assignment]
    output = gates.new_empty((*gates.shape[:-1], direction.widths[0]))
    return [output, *(gates.new_empty(batch, width) for width in direction.widths)]


def _gradients(of_results: list[Tensor], gates: Tensor, state: list[Tensor], *arguments: Any) -> list[Tensor]:
    """Those of the gates and of the state. It repeats the steps in float, as if no h had been quantized."""
    direction = Direction(*arguments)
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
