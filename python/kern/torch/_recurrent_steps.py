"""One step of a recurrent layer, given the two products that make up its gates.

A `mode` is nn.RNNBase's. A `state` is [h], or [h, c] for an LSTM. The formulas are here twice. The CPU serves
with NumPy, whose calls take a quarter of the time of PyTorch's, as does its tanh. Gradients and other devices
need PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
Step = Callable[[Floats, Floats], object]

_HALF = np.array(0.5, np.float32)  # NumPy takes this faster than a number


def next_state(mode: str, from_input: Tensor, from_state: Tensor, state: list[Tensor]) -> list[Tensor]:
    if mode == "GRU":
        (r, z, n), (state_r, state_z, state_n) = from_input.chunk(3, -1), from_state.chunk(3, -1)
        n = torch.addcmul(n, (r + state_r).sigmoid(), state_n).tanh()
        return [torch.lerp(n, state[0], (z + state_z).sigmoid())]
    gates = from_input + from_state
    if mode == "LSTM":
        i, f, g, o = gates.chunk(4, -1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return [o.sigmoid() * c.tanh(), c]
    return [gates.tanh() if mode == "RNN_TANH" else gates.relu()]


def _sigmoid_in_place(x: Floats) -> None:
    x *= _HALF
    np.tanh(x, x)
    x *= _HALF
    x += _HALF


def _lstm(h: Floats, c: Floats) -> Step:
    n = c.shape[-1]
    gates = np.empty((*c.shape[:-1], 4 * n), np.float32)
    i, f, g, o = gates[..., :n], gates[..., n : 2 * n], gates[..., 2 * n : 3 * n], gates[..., 3 * n :]

    def step(from_input: Floats, from_state: Floats) -> None:
        np.add(from_input, from_state, gates)
        np.tanh(g, h)
        _sigmoid_in_place(gates)
        np.add(np.multiply(f, c, c), np.multiply(i, h, h), c)
        np.multiply(o, np.tanh(c, h), h)

    return step


def _gru(h: Floats) -> Step:
    n = h.shape[-1]
    gates, new = np.empty((*h.shape[:-1], 2 * n), np.float32), np.empty_like(h)
    r, z, of_gates, of_new = gates[..., :n], gates[..., n:], np.s_[..., : 2 * n], np.s_[..., 2 * n :]

    def step(from_input: Floats, from_state: Floats) -> None:
        _sigmoid_in_place(np.add(from_input[of_gates], from_state[of_gates], gates))
        np.tanh(np.add(from_input[of_new], np.multiply(r, from_state[of_new], new), new), new)
        np.add(new, np.multiply(z, np.subtract(h, new, h), h), h)

    return step


def _tanh(h: Floats) -> Step:
    return lambda from_input, from_state: np.tanh(np.add(from_input, from_state, h), h)


def _relu(h: Floats) -> Step:
    return lambda from_input, from_state: np.maximum(np.add(from_input, from_state, h), 0, out=h)


# Each takes a state, and gives next_state() as a function that updates that state in place. A small step
# costs little more than its calls, so the arrays and views that it needs are made once.
NUMPY_STEPS: dict[str, Callable[..., Step]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": _tanh,
    "RNN_RELU": _relu,
}
