"""A planned layer's weights, with its batch norm folded in, in kern's stored form."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from kern.torch._conv_weights import weight_as_rows
from kern.torch._static.nodes import arguments_of, value_of
from kern.torch._static.plan import TRANSPOSED, Layer
from kern.torch._weight_form import WeightForm


class Weights(NamedTuple):
    packed: Tensor
    bias: Tensor | None
    outputs: int
    kernel_size: tuple[int, ...]


def pack_weights(layer: Layer) -> Weights:
    arguments = arguments_of(layer.node)
    weight, bias = value_of([arguments["weight"], arguments["bias"]])
    matrix = weight_as_rows(weight.float(), arguments.get("groups", 1), layer.node.target in TRANSPOSED)
    outputs = len(matrix)
    if bias is not None:
        bias = bias.detach().float().expand(outputs).clone()
    if layer.norm is not None:
        norm = value_of({name: x for name, x in arguments_of(layer.norm).items() if name != "input"})
        factor = torch.rsqrt(norm["running_var"].float() + norm["eps"])
        if norm["weight"] is not None:
            factor = factor * norm["weight"]
        matrix = matrix * factor[:, None]
        bias = ((0 if bias is None else bias) - norm["running_mean"].float()) * factor
        if norm["bias"] is not None:
            bias = bias + norm["bias"]
    packed = WeightForm.named("int8").pack(matrix, matrix.device)
    if bias is not None and not bias.isfinite().all():
        raise ValueError("the bias is not all finite")
    return Weights(packed, bias, outputs, tuple(weight.shape[2:]))
