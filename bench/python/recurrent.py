"""Converted recurrent layers, beside PyTorch's dynamic quantization and float."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from measure import Case, Contender, Setup, compare
from torch import nn
from torch.utils._pytree import tree_leaves

from kern.torch import convert
from linear import TOLERANCE, dynamic_peers

WIDTHS = 128, 512  # of the input and of the state
BATCHES = 1, 32
STEPS = 1, 50


def contenders(kind: type[nn.Module], width: int, shape: tuple[int, ...]) -> dict[str, Contender]:
    layer, x = kind(width, width).eval().requires_grad_(False), torch.randn(*shape, width)
    ours, peers = convert(layer), {"float": layer, **dynamic_peers(layer)}
    state = layer(x)[1] if isinstance(layer, nn.RNNBase) else layer(x)
    for name, theirs in peers.items():
        expected, found = (tree_leaves(module(x, state))[0] for module in (ours, theirs))
        compare(f"the output of {name}", expected, found, 2 * TOLERANCE)
    return {name: Contender([partial(module, x, state)]) for name, module in {"kern": ours, **peers}.items()}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu":
        return  # PyTorch has no such layers there
    for width, batch in [(16, 2)] if setup.smoke else itertools.product(WIDTHS, BATCHES):
        for layer, steps in itertools.product((nn.LSTM, nn.GRU), STEPS):
            name, group = (
                f"{layer.__name__}/T={steps},B={batch},H={width}",
                "one step" if steps == 1 else "many steps",
            )
            yield Case({"py_recurrent": [0]}, name, group, partial(contenders, layer, width, (steps, batch)))
        for cell in nn.LSTMCell, nn.GRUCell:
            name = f"{cell.__name__}/B={batch},H={width}"
            yield Case({"py_recurrent": [0]}, name, "cells", partial(contenders, cell, width, (batch,)))
