"""Replacing named layers by their converted forms. It needs no values, so it works on the meta device."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kern._types import Device, RowFormat
from kern.torch._adapters import QuantizedEmbeddingBag, converted_embedding
from kern.torch._attention import QuantizedMultiheadAttention
from kern.torch._checks import require_choice, require_dtype
from kern.torch._conv import CONVOLUTIONS, FloatConv, QuantizedConv
from kern.torch._conv1d import QuantizedConv1D, is_conv1d
from kern.torch._convertible import weights_of, why_left
from kern.torch._embedding import EmbeddingBags
from kern.torch._encoder import avoid_fused_kernels
from kern.torch._gelu import replace_slow_gelus
from kern.torch._linear import QuantizedLinear
from kern.torch._packed_layer import PackedLayer
from kern.torch._quantized import BufferList, QuantizedEmbeddingBags, Range
from kern.torch._recurrent import CONVERTED_RECURRENT
from kern.torch._weight_form import WEIGHT_TYPES


@dataclass(frozen=True)
class Options:
    """How to convert a layer, as in convert().

    A table heeds the first two, a convolution none, and another layer the rest.
    """

    format: RowFormat = "q8"
    range: Range = "min_max"
    dtype: torch.dtype = torch.int8
    bits: int = 8
    group_size: int | None = None

    def __post_init__(self) -> None:
        require_choice("format", self.format, RowFormat)
        require_choice("range", self.range, Range)
        require_dtype("dtype", self.dtype, WEIGHT_TYPES)
        # The layer checks the rest, and this one is made even if the model has none.
        example = torch.empty(1, 1, dtype=torch.float32, device="meta")
        QuantizedLinear.from_weights(example, None, self.dtype, bits=self.bits, group_size=self.group_size)


@torch.inference_mode(False)  # so that the result can be loaded into, wherever it was made
@torch.no_grad()
def replace_layers(
    model: nn.Module,
    plan: Mapping[str, Options],
    *,
    inplace: bool = True,
    device: Device | None = None,
    on_converted: Callable[[str], object] = lambda name: None,
) -> nn.Module:
    """Converts the layers that `plan` names. If one of them fails, `model` stays as it was.

    An attention or a recurrent layer is named as a whole. Weights that were tied stay tied, where their
    layers are of one kind and have the same options. A tied bias stays the Parameter that it was.
    """
    new: dict[int, Any] = {}
    builder = _Builder(
        device, _tied_parameters(model), (lambda p: p) if inplace else partial(copy.deepcopy, memo=new)
    )
    layers = {name: model.get_submodule(name) for name in plan}
    # The largest come first, so that their temporary copies are gone before the result has grown.
    for name in sorted(plan, key=lambda name: -sum(weight.numel() for weight in weights_of(layers[name]))):
        layer, options = layers[name], plan[name]
        if reason := why_left(layer, options.dtype):
            raise ValueError(f"the layer {name!r} cannot be converted: {reason}")
        try:
            new[id(layer)] = builder.converted(layer, options).train(layer.training)
        except ValueError as error:
            error.add_note(f"while converting the layer {name!r}")
            raise
        _copy_settings(layer, new[id(layer)])
        on_converted(name)
    # deepcopy() takes what its memo has as copied already, so no float weight is copied in vain.
    result = _swap(model, new) if inplace else copy.deepcopy(model, new)
    avoid_fused_kernels(result)
    replace_slow_gelus(result)
    return result if device is None else result.to(device)


class _Builder:
    """Makes converted layers, and ties each to the first that it made from the same weights.

    Args:
        tied: The id() of each parameter that the model holds in several places.
        in_result: Gives the result's counterpart of one of the model's parameters.
    """

    def __init__(self, device: Device | None, tied: set[int], in_result: Callable[[Tensor], Tensor]) -> None:
        self.device, self.tied, self.in_result = device, tied, in_result
        self.linears: dict[Hashable, QuantizedLinear] = {}
        self.convolutions: dict[Hashable, QuantizedConv] = {}
        self.tables: dict[Hashable, BufferList] = {}

    def converted(self, layer: nn.Module, options: Options) -> nn.Module:
        def linear(weight: Tensor, bias: Tensor | None) -> QuantizedLinear:
            return self._linear(QuantizedLinear, weight, bias, options)

        if isinstance(layer, EmbeddingBags):
            return QuantizedEmbeddingBags.from_float(
                layer, options.format, range=options.range, device=self.device
            )
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            return self._table(layer, options)
        if isinstance(layer, nn.Linear):
            return linear(layer.weight, layer.bias)
        if isinstance(layer, CONVOLUTIONS):
            return self._convolution(layer)
        if is_conv1d(layer):
            weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
            return self._linear(QuantizedConv1D, weight.T, bias, options)
        if isinstance(layer, nn.MultiheadAttention):
            return QuantizedMultiheadAttention(layer, linear)
        return CONVERTED_RECURRENT[type(layer)](layer, linear)

    def _linear(
        self, cls: type[QuantizedLinear], weight: Tensor, bias: Tensor | None, options: Options
    ) -> QuantizedLinear:
        new = cls.from_weights(
            weight, bias, options.dtype, bits=options.bits, group_size=options.group_size, device=self.device
        )
        first = self.linears.setdefault((_memory_of(weight), options), new)
        if first is not new:
            new.share_weights(first)
        self._keep_tied(new, bias)
        return new

    def _convolution(self, layer: FloatConv) -> QuantizedConv:
        new = QuantizedConv.from_float(layer, device=self.device)
        first = self.convolutions.setdefault((_memory_of(layer.weight), layer.groups, layer.transposed), new)
        if first is not new:
            new.share_weights(first)
        self._keep_tied(new, layer.bias)
        return new

    def _keep_tied(self, new: PackedLayer, bias: Tensor | None) -> None:
        if bias is not None and id(bias) in self.tied:
            new.bias = self.in_result(bias)

    def _table(self, layer: nn.Embedding | nn.EmbeddingBag, options: Options) -> nn.Module:
        arguments = options.format, options.range, self.device
        new: QuantizedEmbeddingBags
        if isinstance(layer, nn.Embedding):
            new = converted_embedding(layer, *arguments)
        else:
            new = QuantizedEmbeddingBag(layer, *arguments)
        new.weights = self.tables.setdefault((_memory_of(layer.weight), options), new.weights)
        return new


def _tied_parameters(model: nn.Module) -> set[int]:
    uses = Counter(id(p) for module in model.modules() for p in module._parameters.values() if p is not None)
    return {key for key, count in uses.items() if count > 1}


def _copy_settings(old: nn.Module, new: nn.Module) -> None:
    """Keeps the public numbers and strings, such as `nonlinearity`, for parents to read."""
    for name, value in vars(old).items():
        is_setting = isinstance(value, int | float | str | None) and not name.startswith("_")
        if is_setting and not hasattr(new, name):
            setattr(new, name, value)


def _memory_of(weight: Tensor) -> Hashable:
    return weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride(), weight.dtype


def _swap(model: nn.Module, new: Mapping[int, nn.Module]) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if id(child) in new:
                parent.register_module(name, new[id(child)])
    return new.get(id(model), model)
