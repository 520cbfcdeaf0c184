"""Which layers have a converted form, and why the others stay as they are."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from torch.nn.utils import parametrize

from kern.torch._conv import CONVOLUTIONS, FloatConv
from kern.torch._conv1d import is_conv1d
from kern.torch._embedding import FLOATS, EmbeddingBags
from kern.torch._table_layers import Embedding, EmbeddingBag
from kern.torch._weight_form import MOST_INT8_INPUTS, can_hold

TABLES = nn.Embedding, nn.EmbeddingBag
_RECURRENT = nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell
_DENSE = nn.Linear, nn.MultiheadAttention, *_RECURRENT, *CONVOLUTIONS
_KINDS = EmbeddingBags, Embedding, EmbeddingBag, *TABLES, *_DENSE

# What a layer's state may hold. Its converted form would lose anything else.
_USUAL_KEY = re.compile(
    r"(in_proj_|[qkv]_proj_|out_proj\.)?(weight|bias)(_[kv]|_(ih|hh|hr)(_l\d+(_reverse)?)?)?"
)

# Transformers' subclasses of nn.Embedding that only read their table, by the ends of their names.
_READING_TABLES = "ScaledWordEmbedding", "LearnedPositionalEmbedding", "WhisperPositionalEmbedding"

# Below these two, a convolution's int8 products save less time than quantizing and transposing takes.
# docs/convert.md has the measurements.
_LEAST_GROUP_OUTPUTS = 16
_LEAST_PRODUCTS = 16
# Up to these two, it lost far more accuracy than other layers do.
_STEREO, _MOST_MICROPHONES = 2, 16  # the channels of a waveform
_LONGEST_SHORT_WINDOW = 64


def layers_of(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """named_modules(), without the modules that are only parts of a layer."""
    parts = {part for layer in model.modules() for part in _parts(layer)}
    return ((name, layer) for name, layer in model.named_modules() if layer not in parts)


def weights_of(layer: nn.Module) -> list[Tensor]:
    """The float weights that a layer holds itself or in its parts, without biases and the scales of norms."""
    if isinstance(layer, EmbeddingBags):
        return list(layer.weights)
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        return []
    is_known = _kind(layer) is not None
    return [
        tensor
        for module in (layer, *_parts(layer))
        for name, tensor in (*module._parameters.items(), *_weight_buffers(module))
        if tensor is not None and not nn.parameter.is_lazy(tensor) and tensor.is_floating_point()
        if ("bias" not in name and tensor.ndim > 1 if is_known else sum(n > 1 for n in tensor.shape) > 1)
    ]


def why_left(layer: nn.Module, dtype: torch.dtype) -> str | None:
    """The reason that a layer cannot be converted, or None. `dtype` is that of converted linear layers."""
    kind = _kind(layer)
    if kind is None:
        return f"kern has no quantized {type(layer).__name__}"
    if reason := _why_it_may_differ(layer, kind):
        return reason
    if isinstance(layer, EmbeddingBags):
        return None
    if isinstance(layer, nn.MultiheadAttention):
        is_usual = type(layer.out_proj) is NonDynamicallyQuantizableLinear
        if _why_it_may_differ(layer.out_proj, type(layer.out_proj) if is_usual else nn.Linear):
            return "its out_proj is not a plain linear layer"
    if not _is_reading_table(layer):  # which keeps its own class
        if extra := [key for key in layer.state_dict() if not _USUAL_KEY.fullmatch(key)]:
            return f"it holds {extra[0]!r} beside its usual parameters"
    weights = weights_of(layer)
    if not weights or not all(map(_is_plain, weights)):
        return "its weights are not dense parameters of float32, float16 or bfloat16"
    if isinstance(layer, TABLES):
        return _why_a_table_is_left(layer)
    if isinstance(layer, CONVOLUTIONS):
        return _why_a_convolution_is_left(layer, dtype)
    shapes = [weight.shape if is_conv1d(layer) else weight.shape[::-1] for weight in weights]
    if not all(can_hold(inputs, outputs, dtype) for inputs, outputs in shapes):
        return f"a layer needs inputs and outputs, and with int8 at most {MOST_INT8_INPUTS} inputs"
    return None


def why_not_worthwhile(layer: nn.Module) -> str | None:
    """The reason that a layer which could be converted is better left in float, or None.

    It goes only by shapes, so that a model on the meta device or on another CPU gets the same layers. A saved
    state_dict relies on that: no later version may leave a layer that this one converts.
    """
    if not isinstance(layer, CONVOLUTIONS):
        return None
    (channels, outputs), taps = _sizes_of_a_group(layer), layer.weight.shape[2:]
    if layer.groups > 1 and outputs < _LEAST_GROUP_OUTPUTS:
        return f"int8 gains too little in groups of fewer than {_LEAST_GROUP_OUTPUTS} outputs"
    has_one_axis = sum(count > 1 for count in taps) == 1  # as a window of 1 x 251 has too
    if channels * layer.groups <= (_MOST_MICROPHONES if has_one_axis else _STEREO):
        return "it may read a waveform, whose quiet parts 8 bits would lose"
    # Each position of the window accounts for so many pixels of the larger image.
    pixels = int(np.broadcast_to(layer.stride, len(taps)).prod())
    values = channels + outputs * pixels if layer.transposed else channels * pixels + outputs
    if channels * outputs * math.prod(taps) < _LEAST_PRODUCTS * values:
        return f"int8 gains too little with fewer than {_LEAST_PRODUCTS} products for each value in and out"
    if channels * math.prod(taps) <= _LONGEST_SHORT_WINDOW:
        return f"int8 loses too much accuracy in windows of at most {_LONGEST_SHORT_WINDOW} values"
    return None


def _weight_buffers(module: nn.Module) -> list[tuple[str, Tensor | None]]:
    """The `_buffers` of a scripted module are no dict, and lack get()."""
    return [(name, buffer) for name, buffer in module._buffers.items() if name == "weight"]


def _kind(layer: nn.Module) -> type | None:
    """The class that kern can convert, of which `layer` is an instance."""
    if is_conv1d(layer) or _is_reading_table(layer):
        return type(layer)
    return next((kind for kind in _KINDS if isinstance(layer, kind)), None)


def _is_reading_table(layer: nn.Module) -> bool:
    cls = type(layer)
    return (
        cls.__bases__ == (nn.Embedding,)
        and cls.__module__.startswith("transformers.models.")
        and cls.__name__.endswith(_READING_TABLES)
    )


def _parts(layer: nn.Module) -> list[nn.Module]:
    """The modules inside `layer` whose weights it reads, where another layer would call the module."""
    if isinstance(layer, nn.MultiheadAttention | EmbeddingBags):
        return [part for child in layer.children() for part in child.modules()]
    return list(layer.parametrizations.modules()) if parametrize.is_parametrized(layer) else []  # type: ignore[union-attr]


def _why_it_may_differ(layer: nn.Module, kind: type) -> str | None:
    if parametrize.is_parametrized(layer):
        return "it is parametrized"
    if type(layer) is not kind:
        return f"{type(layer).__name__} is a subclass of {kind.__name__}, and may behave differently"
    if layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return "it has hooks"
    return "its forward() was replaced" if {"forward", "_conv_forward"} & vars(layer).keys() else None


def _why_a_table_is_left(table: nn.Embedding | nn.EmbeddingBag) -> str | None:
    if table.max_norm is not None:
        return "max_norm rewrites its rows"
    if isinstance(table, nn.EmbeddingBag) and table.mode == "max":
        return "kern has no pooling by 'max'"
    return None if table.embedding_dim > 0 else "its rows are empty"


def _why_a_convolution_is_left(layer: FloatConv, dtype: torch.dtype) -> str | None:
    if dtype != torch.int8:
        return f"kern's convolutions have no weights of {dtype}"
    channels, outputs = _sizes_of_a_group(layer)
    if not can_hold(channels * math.prod(layer.weight.shape[2:]), outputs, dtype):
        return f"a convolution needs inputs and outputs, and a window of at most {MOST_INT8_INPUTS} inputs"
    return None


def _sizes_of_a_group(layer: FloatConv) -> tuple[int, int]:
    """The channels and the outputs of each of a convolution's groups."""
    first, second = layer.weight.shape[0] // layer.groups, layer.weight.shape[1]
    return (first, second) if layer.transposed else (second, first)


def _is_plain(weight: Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.dtype in FLOATS and weight.layout == torch.strided
