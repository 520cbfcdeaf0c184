"""A planned layer's weights, with its batch norm folded in, in kern's stored form."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from kern._matrix import PackedWeights
from kern.torch._conv_weights import rows_as_weight, weight_as_rows
from kern.torch._static.nodes import arguments_of, value_of
from kern.torch._static.plan import TRANSPOSED, Layer
from kern.torch._weight_form import WeightForm


class Weights(NamedTuple):
    """
    Attributes:
        bias: float32, with an entry for each output.
        error: What rounding added to each weight, in float32 and in the shape of PyTorch's weight.
    """

    packed: Tensor
    bias: Tensor
    error: Tensor


def pack_weights(layer: Layer) -> Weights:
    arguments = arguments_of(layer.node)
    weight, own_bias = value_of([arguments["weight"], arguments["bias"]])
    layout = arguments.get("groups", 1), layer.node.target in TRANSPOSED
    matrix = weight_as_rows(weight.float(), *layout)
    bias = matrix.new_zeros(len(matrix)) + (0 if own_bias is None else own_bias)
    if layer.norm is not None:
        norm = value_of({name: x for name, x in arguments_of(layer.norm).items() if name != "input"})
        factor = torch.rsqrt(norm["running_var"].float() + norm["eps"])
        if norm["weight"] is not None:
            factor = factor * norm["weight"]
        matrix = matrix * factor[:, None]
        bias = (bias - norm["running_mean"]) * factor + (0 if norm["bias"] is None else norm["bias"])
    # Zero points would cost ResNet-50 6% of its time, and the error of the activations hides what they gain.
    packed = WeightForm.named("int8").pack(matrix, matrix.device, allows_zero_points=False)
    if not bias.isfinite().all():
        raise ValueError("the bias is not all finite")
    rounded = torch.from_numpy(PackedWeights.from_buffer(packed, verify=False).unpack())
    return Weights(packed, bias, rows_as_weight(rounded - matrix, list(weight.shape[2:]), *layout))
