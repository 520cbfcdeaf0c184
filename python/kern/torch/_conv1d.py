"""Transformers' Conv1D, which is a linear layer whose weight has a row for each input."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kern.torch._linear import QuantizedLinear


def is_conv1d(layer: nn.Module) -> bool:
    """It goes by the name, so that Transformers is not imported."""
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


class QuantizedConv1D(QuantizedLinear):
    """Its `weight`, and the float weights that it loads, are [inputs, outputs]."""

    @property
    def nf(self) -> int:
        return self.out_features

    @property
    def nx(self) -> int:
        return self.in_features

    def _expanded(self) -> Tensor:
        values: Tensor = torch.ops.kern.unpack_weights(
            self.packed_weight, self.out_features, self.in_features, self._form
        )
        return values.to(self._float_type).t()

    def _read_only(self, dtype: torch.dtype) -> Tensor:
        return super()._read_only(dtype).t()

    def _from_floats(self, weight: Tensor, assign: bool) -> Tensor:
        return super()._from_floats(weight.t() if getattr(weight, "ndim", 0) == 2 else weight, assign)
