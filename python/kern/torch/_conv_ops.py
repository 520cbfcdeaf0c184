"""The operator of QuantizedConv, which graphs, autograd, autocast and GPUs go through."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from kern import _native
from kern.torch._conv_weights import rows_as_weight
from kern.torch._library import define, define_autocast
from kern.torch._linear_ops import require_input

# By a tensor's number of dimensions.
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

# Raises a ValueError with the function's message. Unlike an `if`, it takes conditions on symbolic sizes.
_require: Callable[[Any, Callable[[], str]], None] = torch._check_value


class Settings(NamedTuple):
    """The operator's arguments after its tensors. Most are those of torch.nn's convolutions.

    Attributes:
        end_padding: Pixels to add at the end of each axis. A transposed convolution adds them to its result,
            as `output_padding`. Another adds them to its input, as padding="same" does for an even window.
        like_output: If it is given, its shape is a transposed convolution's `output_size`, which decides
            `end_padding`. It is a tensor because torch.jit.trace cannot record a list of varying sizes.
        channels_last: Whether the float layer's weight lay so, which makes the result lie so.
    """

    in_channels: int
    out_channels: int
    kernel_size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    end_padding: Sequence[int]
    groups: int
    like_output: Tensor | None
    channels_last: bool


def lies_channels_last(x: Tensor) -> bool:
    """Whether PyTorch takes the strides of `x` for channels_last, even if there are gaps between its values.

    PyTorch's own test is private, is slow, and would tie a graph to batches that are not empty.
    """
    shape, strides = x.shape, x.stride()
    if len(shape) not in _CHANNELS_LAST or strides[1] == 0:
        return False
    span = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(strides[0] >= span and span != strides[1])


def _passes_format_on(x: Tensor) -> bool:
    """With three axes, PyTorch's result is often contiguous whatever `x` is, and callers may view() it."""
    return x.ndim == 4


def apply_on_cpu(
    x: Tensor, packed: Tensor, bias: Tensor | None, channels_last: bool, *window: object
) -> Tensor:
    """Convolves a batch. `window` is the Settings from `kernel_size` to `groups`."""
    if lies_channels_last(x):
        x = x.contiguous(memory_format=_CHANNELS_LAST[x.ndim])
        channels_last = channels_last or _passes_format_on(x)
    return _native.stored_conv(x, packed, bias, *window, channels_last)


def apply_expanded(x: Tensor, weight: Tensor, bias: Tensor | None, s: Settings) -> Tensor:
    """Convolves a batch with PyTorch, in float32."""
    with torch.autocast(x.device.type, enabled=False):
        padded = x if s.transposed or not any(s.end_padding) else functional.pad(x, _at_ends(s.end_padding))
        y = torch.convolution(padded.float(), weight, None if bias is None else bias.float(), *_for_aten(s))
    return y.to(x.dtype, memory_format=_result_format(x, s))


def _at_ends(counts: Sequence[int]) -> list[int]:
    """The argument of functional.pad() that adds `counts` at the ends of the axes."""
    return [side for count in reversed(counts) for side in (0, count)]


def _for_aten(s: Settings) -> tuple[Any, ...]:
    output_padding = s.end_padding if s.transposed else [0] * len(s.kernel_size)
    return s.stride, s.padding, s.dilation, s.transposed, output_padding, s.groups


def _float_weight(packed: Tensor, s: Settings) -> Tensor:
    inputs = math.prod(s.kernel_size) * s.in_channels // s.groups
    rows = torch.ops.kern.unpack_weights(packed, s.out_channels, inputs, "int8")
    return rows_as_weight(rows, list(s.kernel_size), s.groups, s.transposed)


def _result_format(batch: Tensor, s: Settings) -> torch.memory_format:
    is_last = s.channels_last or (lies_channels_last(batch) and _passes_format_on(batch))
    return _CHANNELS_LAST[batch.ndim] if is_last else torch.contiguous_format


def _output_lengths(lengths: Sequence[int], s: Settings) -> list[int]:
    """As kern.windows_output_shape(), but on symbolic lengths too."""
    outputs = []
    for i, length in enumerate(lengths):
        overhang = (s.kernel_size[i] - 1) * s.dilation[i] - 2 * s.padding[i]
        if s.transposed:
            outputs.append((length - 1) * s.stride[i] + overhang + s.end_padding[i] + 1)
        else:
            outputs.append((length - 1 - overhang + s.end_padding[i]) // s.stride[i] + 1)
    return outputs


def _heeding_output_size(x: Tensor, s: Settings) -> Settings:
    if s.like_output is None:
        return s
    axes, size = len(s.kernel_size), list(s.like_output.shape)
    if not s.transposed:
        raise TypeError("only a transposed convolution takes an output_size")
    if len(size) not in (axes, x.ndim):
        raise ValueError(f"output_size must have {axes} or {x.ndim} elements, not {len(size)}")
    least = _output_lengths(x.shape[-axes:], s._replace(end_padding=[0] * axes))
    added = [wanted - length for wanted, length in zip(size[-axes:], least, strict=True)]
    for count, stride in zip(added, s.stride, strict=True):
        _require(
            (count >= 0) & (count < stride),
            lambda: f"output_size must be {least} or less than a stride more, not {size}",
        )
    return s._replace(end_padding=added, like_output=None)


def _read_call(x: Tensor, packed: Tensor, settings: Sequence[Any]) -> tuple[Tensor, Settings]:
    """Checks a call. Gives `x` as a batch, and settings that have no `like_output`."""
    s = Settings(*settings)
    axes = len(s.kernel_size)
    require_input(x, packed)
    if x.ndim not in (axes + 1, axes + 2):
        raise ValueError(f"the input must have {axes + 2} dimensions, or {axes + 1} unbatched, not {x.ndim}")
    if (channels := x.shape[-axes - 1]) != s.in_channels:
        raise ValueError(f"the input must have the layer's {s.in_channels} channels, not {channels}")
    return x if x.ndim == axes + 2 else x.unsqueeze(0), _heeding_output_size(x, s)


def _packed_conv(x: Tensor, packed: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    batch, s = _read_call(x, packed, settings)
    if packed.is_cpu:
        window = s.kernel_size, s.stride, s.padding, s.dilation, s.transposed, s.end_padding, s.groups
        y = apply_on_cpu(batch, packed, bias, s.channels_last, *window)
    else:
        y = apply_expanded(batch, _float_weight(packed, s), bias, s)
    if y.shape[1] != s.out_channels:  # a compiled graph would read past the result
        raise ValueError(f"the weights must have {s.out_channels} outputs, not {y.shape[1]}")
    return y if batch is x else y.squeeze_(0)  # autograd would refuse a later write to a view


def _fake_packed_conv(x: Tensor, packed: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    batch, s = _read_call(x, packed, settings)
    lengths = _output_lengths(batch.shape[2:], s)
    for length in lengths:
        _require(length >= 1, lambda: f"an input of {tuple(x.shape)} is too small for the layer")
    shape = batch.shape[0], s.out_channels, *lengths
    y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_result_format(batch, s))
    return y if batch is x else x.new_empty_strided(y.shape[1:], y.stride()[1:])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, packed, bias, *settings = inputs
    ctx.shape, ctx.settings = x.shape, _heeding_output_size(x, Settings(*settings))
    ctx.save_for_backward(packed, bias)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The gradients of the input and the bias, as if quantizing the input were exact."""
    (packed, bias), s = ctx.saved_tensors, ctx.settings
    axes = len(s.kernel_size)
    batch = (gradient if gradient.ndim == axes + 2 else gradient.unsqueeze(0)).float()
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        added = [0] * axes if s.transposed else s.end_padding
        lengths = [length + count for length, count in zip(ctx.shape[-axes:], added, strict=True)]
        like_input = batch.new_zeros(1).expand(batch.shape[0], s.in_channels, *lengths)
        of_padded = torch.ops.aten.convolution_backward(
            batch, like_input, _float_weight(packed, s), None, *_for_aten(s), [True, False, False]
        )[0]
        of_x = functional.pad(of_padded, _at_ends([-n for n in added])).reshape(ctx.shape).to(gradient.dtype)
    if bias is not None and ctx.needs_input_grad[2]:
        of_bias = batch.sum([0, *range(2, batch.ndim)]).to(bias.dtype)
    return of_x, None, of_bias, *[None] * len(s)


define(
    "packed_conv(Tensor x, Tensor packed, Tensor? bias, int in_channels, int out_channels, "
    "int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool transposed, int[] end_padding, "
    "int groups, Tensor? like_output, bool channels_last) -> Tensor",
    _packed_conv,
    _fake_packed_conv,
    setup_context=_setup_context,
    backward=_backward,
)
define_autocast("packed_conv")
