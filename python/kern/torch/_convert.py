"""Converting a float model for inference."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch
from torch import nn

from kern._types import Device, RowFormat
from kern.torch._adapters import QuantizedEmbedding, QuantizedEmbeddingBag
from kern.torch._checks import require_choice, require_dtype, require_type
from kern.torch._embedding import FLOATS, EmbeddingBags
from kern.torch._linear import WEIGHT_TYPES, QuantizedLinear, can_hold
from kern.torch._quantized import QuantizedEmbeddingBags, Range

# These modules hand their layers' weights to fused kernels, so each call would have to expand the weights.
_READ_THEIR_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def convert(
    model: nn.Module,
    *,
    format: RowFormat = "q8",
    range: Range = "min_max",
    dtype: torch.dtype = torch.int8,
    where: Callable[[str, nn.Module], bool] | None = None,
    inplace: bool = False,
    device: Device | None = None,
) -> nn.Module:
    """A model with quantized Linear, Embedding, EmbeddingBag and EmbeddingBags layers, called as before.

    A layer that could behave differently is left as it is: a subclass, or one with hooks, `max_norm` or the
    mode "max". docs/pytorch.md lists them all.

    Args:
        format, range: Of tables, as in kern.pack_rows().
        dtype: Of linear layers' weights: int8, float16 or bfloat16.
        where: Takes a layer's name in `model.named_modules()` and the layer, and says whether to convert it.
        inplace: Replaces the layers in `model`, and not in a copy.
        device: Where the result goes. By default each layer stays where it is.
    """
    require_type("model", model, nn.Module)
    require_choice("format", format, RowFormat)
    require_choice("range", range, Range)
    require_dtype("dtype", dtype, WEIGHT_TYPES)

    def quantized(layer: nn.Module) -> nn.Module:
        if isinstance(layer, nn.Linear):
            return QuantizedLinear.from_float(layer, dtype, device=device)
        if isinstance(layer, nn.Embedding):
            return QuantizedEmbedding(layer, format, range, device)
        if isinstance(layer, nn.EmbeddingBag):
            return QuantizedEmbeddingBag(layer, format, range, device)
        assert isinstance(layer, EmbeddingBags)
        return QuantizedEmbeddingBags.from_float(layer, format, range=range, device=device)

    kept = {id(c) for m in model.modules() if isinstance(m, _READ_THEIR_WEIGHTS) for c in m.children()}
    new: dict[int, nn.Module] = {}
    first_users: dict[tuple[int, bool], nn.Module] = {}
    for name, layer in model.named_modules():
        if id(layer) not in kept and _is_convertible(layer, dtype) and (where is None or where(name, layer)):
            try:
                new[id(layer)] = quantized(layer)
            except ValueError as error:
                error.add_note(f"while converting the layer {name!r}")
                raise
            if not isinstance(layer, EmbeddingBags):
                use = id(layer.weight), isinstance(layer, nn.Linear)
                _tie(new[id(layer)], first_users.setdefault(use, new[id(layer)]))
    # deepcopy() takes what its memo has as copied already, so no float weight is copied in vain.
    result = _replace(model, new) if inplace else copy.deepcopy(model, new)
    return result if device is None else result.to(device)


def _is_convertible(layer: nn.Module, dtype: torch.dtype) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    if any(hooks) or "forward" in vars(layer):
        return False
    if type(layer) is EmbeddingBags:
        return True
    if type(layer) is nn.Linear:
        return _is_plain(layer.weight) and can_hold(layer.in_features, layer.out_features, dtype)
    if type(layer) is nn.Embedding or (type(layer) is nn.EmbeddingBag and layer.mode != "max"):
        return _is_plain(layer.weight) and layer.max_norm is None and layer.embedding_dim > 0
    return False


def _is_plain(weight: torch.Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.dtype in FLOATS and weight.layout == torch.strided


def _tie(layer: nn.Module, to: nn.Module) -> None:
    """Keeps tied weights tied. A table and a linear layer cannot stay tied, since their formats differ."""
    for name in ("packed_weight",) if isinstance(layer, QuantizedLinear) else ("weights",):
        setattr(layer, name, getattr(to, name))


def _replace(model: nn.Module, new: dict[int, nn.Module]) -> nn.Module:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if name and id(layer) in new:
            parent, _, child = name.rpartition(".")
            model.get_submodule(parent).register_module(child, new[id(layer)])
    return new.get(id(model), model)
