"""Takes out of a layer's bias what rounding its weights adds to each output on average.

Inputs that follow a ReLU are all positive, so the errors of the weights do not cancel: they shift whole
channels. In ResNet-50 that shift is most of the harm that rounding the weights does.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, fx

from kern.torch._static.nodes import arguments_of, aten
from kern.torch._static.weights import Weights


class BiasCorrection:
    """For the convolution or linear `node`, which has been given `weights`."""

    def __init__(self, node: fx.Node, weights: Weights) -> None:
        self._operator: Any = node.target
        self._weights = weights
        self._options = list(arguments_of(node).values())[3:]  # after the input, the weight and the bias
        self._total, self._count = torch.zeros_like(weights.bias, dtype=torch.float64), 0

    def observe(self, x: Tensor) -> None:
        """Takes an input of the layer. The layer is linear, so it needs to see only the batch's mean."""
        if x.numel() == 0:
            return
        is_linear = self._operator is aten.linear.default
        samples = x.reshape(-1, x.shape[-1]) if is_linear else x
        mean = samples.mean(0, keepdim=True, dtype=torch.float32)
        shift = self._operator(mean, self._weights.error, None, *self._options)[0]
        self._total += len(samples) * shift.reshape(len(shift), -1).sum(1, dtype=torch.float64)
        self._count += len(samples) * math.prod(shift.shape[1:])

    def corrected(self) -> Weights:
        shift = self._total / max(self._count, 1)
        return self._weights._replace(bias=self._weights.bias - shift.float())
