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


def _lstm(from_input: Floats, gates: Floats, state: list[Floats]) -> list[Floats]:
    n = state[1].shape[-1]
    gates += from_input
    new = np.tanh(gates[..., 2 * n : 3 * n])
    _sigmoid_in_place(gates)
    new *= gates[..., :n]
    c = gates[..., n : 2 * n] * state[1]
    c += new
    h = np.tanh(c, new)
    h *= gates[..., 3 * n :]
    return [h, c]


def _gru(from_input: Floats, from_state: Floats, state: list[Floats]) -> list[Floats]:
    n = state[0].shape[-1]
    gates = from_input[..., : 2 * n] + from_state[..., : 2 * n]
    _sigmoid_in_place(gates)
    new = gates[..., :n] * from_state[..., 2 * n :]
    new += from_input[..., 2 * n :]
    np.tanh(new, new)
    h = state[0] - new
    h *= gates[..., n:]
    h += new
    return [h]


# next_state() for each mode, without its first argument. They may write over `from_state`.
NUMPY_STEPS: dict[str, Callable[[Floats, Floats, list[Floats]], list[Floats]]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda from_input, from_state, state: [np.tanh(from_input + from_state)],
    "RNN_RELU": lambda from_input, from_state, state: [np.maximum(from_input + from_state, 0)],
}
