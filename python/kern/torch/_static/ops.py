"""The operators of a calibrated model. Codes are uint8, and images have their channels last.

Scales and zero points come in a float32 tensor, `qparams`, so that they are part of the model's state_dict().
Each operator reads the fields of QParams that its arguments give a use.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from kern import _native
from kern._matrix import transpose
from kern._quantize import dequantize, min_max, quantize
from kern.torch._library import define, is_traced

Ints = Sequence[int]

# Smaller images are transposed by PyTorch, which takes a whole batch in one call.
_LEAST_TRANSPOSED_CODES = 4096


class QParams(NamedTuple):
    """The entries of a `qparams` tensor. Stored models rely on their order."""

    scale: float = 1.0
    zero_point: int = 0
    residual_scale: float = 1.0
    residual_zero_point: int = 0
    output_scale: float = 1.0
    output_zero_point: int = 0
    lowest_code: int = 0
    highest_code: int = 255


# For each operator, a function that skips PyTorch's dispatcher unless the call is being traced.
SHORTCUTS: dict[object, Callable[..., Tensor]] = {}


def _define(schema: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    define(schema, kernel, fake)
    name = schema[: schema.index("(")]
    operator = getattr(torch.ops.kern, name).default

    def shortcut(x: Tensor, *others: object) -> Tensor:
        call: Callable[..., Tensor] = operator if is_traced(x) else kernel
        return call(x, *others)

    shortcut.__name__ = shortcut.__qualname__ = name
    SHORTCUTS[operator] = shortcut
    return operator


def _result_type(gives_codes: bool) -> torch.dtype:
    return torch.uint8 if gives_codes else torch.float32


def _output_arguments(entries: list[float], gives_codes: bool) -> tuple[object, ...]:
    """The binding's dtype, output_scale, output_zero_point and code_range."""
    if gives_codes:
        return "uint8", entries[4], int(entries[5]), (int(entries[6]), int(entries[7]))
    return "float32", None, 0, None


# ---- Quantizing ----


def _quantize(x: Tensor, qparams: Tensor) -> Tensor:
    if x.ndim > 2 and not x.is_contiguous() and (channels_first := x.movedim(-1, 1)).is_contiguous():
        return _with_channels_last(_quantize(channels_first, qparams))  # codes are a quarter of the bytes
    x, found = x.contiguous(), QParams(*qparams.tolist())
    return quantize(_without_nan(x), found.output_scale, int(found.output_zero_point))


def _without_nan(x: Tensor) -> Tensor:
    if min_max(x)[0].isnan():
        raise ValueError("a NaN reached a calibrated layer, whose 8-bit codes cannot hold one")
    return x


def _with_channels_last(codes: Tensor) -> Tensor:
    if codes.shape[1:].numel() < _LEAST_TRANSPOSED_CODES:
        return codes.movedim(1, -1).contiguous()
    result = codes.new_empty(codes.movedim(1, -1).shape)
    for image, place in zip(codes.flatten(2), result.flatten(1, -2), strict=True):
        transpose(image, out=place)
    return result


QUANTIZE = _define(
    "static_quantize(Tensor x, Tensor qparams) -> Tensor",
    _quantize,
    lambda x, qparams: x.new_empty(x.shape, dtype=torch.uint8),
)


# ---- Layers ----


def _conv(
    x: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    qparams: Tensor,
    activation: str,
    gives_codes: bool,
    outputs: int,
    kernel_size: Ints,
    stride: Ints,
    padding_before: Ints,
    padding_after: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    out: Tensor | None = None,
) -> Tensor:
    entries = qparams.tolist()
    if residual is None:
        addend: tuple[object, ...] = None, None, 0
    elif residual.dtype == torch.uint8:
        addend = residual.contiguous(), entries[2], int(entries[3])
    else:
        addend = _without_nan(residual.float().contiguous()), None, 0
    y = _native.conv(
        x.contiguous(),
        packed,
        kernel_size,
        stride,
        tuple(zip(padding_before, padding_after, strict=True)),
        dilation,
        transposed,
        output_padding,
        groups,
        bias,
        None,
        activation,
        entries[0],
        int(entries[1]),
        *addend,
        *_output_arguments(entries, gives_codes),
        out,
    )
    if y.shape[-1] != outputs:  # a compiled graph would read past the result
        raise ValueError(f"the weights must have {outputs} outputs, not {y.shape[-1]}")
    return y


def _fake_conv(x: Tensor, *arguments: Any) -> Tensor:
    gives_codes, outputs, *window, transposed, output_padding, _ = arguments[5:]
    axes, lengths = zip(x.shape[1:-1], *window, output_padding, strict=True), []
    for length, taps, stride, before, after, dilation, extra in axes:
        overhang = (taps - 1) * dilation - before - after
        if transposed:
            lengths.append((length - 1) * stride + overhang + extra + 1)
        else:
            lengths.append((length - 1 - overhang) // stride + 1)
    return x.new_empty((x.shape[0], *lengths, outputs), dtype=_result_type(gives_codes))


_LAYER = (
    "Tensor x, Tensor packed, Tensor? bias, Tensor? residual, Tensor qparams, str activation, "
    "bool gives_codes, int outputs"
)

CONV = _define(
    f"static_conv({_LAYER}, int[] kernel_size, int[] stride, int[] padding_before, int[] padding_after, "
    "int[] dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
    _conv,
    _fake_conv,
)


def conv_over_residual(x: Tensor, packed: Tensor, bias: Tensor, residual: Tensor, *others: Any) -> Tensor:
    """A shortcut to static_conv() that may put its result in the memory of `residual`."""
    if is_traced(x):
        traced: Tensor = CONV(x, packed, bias, residual, *others)
        return traced
    return _conv(x, packed, bias, residual, *others, out=residual)  # type: ignore[misc]


_POINTWISE: tuple[Any, ...] = (1,), (1,), (0,), (0,), (1,), False, (0,), 1


def _linear(x: Tensor, packed: Tensor, bias: Tensor | None, residual: Tensor | None, *others: Any) -> Tensor:
    """A convolution over one image with a pixel for each row, since only that adds a residual."""
    outputs = others[-1]
    images = (1, -1) if x.numel() else (0, 1)
    addend = None if residual is None else residual.reshape(*images, outputs)
    y = _conv(x.reshape(*images, x.shape[-1]), packed, bias, addend, *others, *_POINTWISE)
    return y.view(*x.shape[:-1], outputs)


def _fake_linear(x: Tensor, *arguments: Any) -> Tensor:
    gives_codes, outputs = arguments[-2:]
    return x.new_empty((*x.shape[:-1], outputs), dtype=_result_type(gives_codes))


LINEAR = _define(f"static_linear({_LAYER}) -> Tensor", _linear, _fake_linear)


# ---- Pooling ----


def _pooled_shape(x: Tensor, *window: object) -> Ints:
    """`window` has the arguments of PyTorch's max_pool2d(), from `kernel_size` to `ceil_mode`."""
    pool = getattr(torch, f"max_pool{x.ndim - 2}d")
    shape: Ints = pool(x.movedim(-1, 1).float(), *window).movedim(1, -1).shape
    return shape


def _max_pool(
    x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Tensor:
    return _native.max_pool(x.contiguous(), kernel_size, stride, padding, dilation, ceil_mode, None)


MAX_POOL = _define(
    "static_max_pool(Tensor x, int[] kernel_size, int[] stride, int[] padding, int[] dilation, "
    "bool ceil_mode) -> Tensor",
    _max_pool,
    lambda x, *window: x.new_empty(_pooled_shape(x, *window)),
)


def _average_pool(
    x: Tensor,
    qparams: Tensor,
    gives_codes: bool,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    entries = qparams.tolist()
    window = kernel_size, stride, padding, 1, ceil_mode, count_include_pad
    output = _output_arguments(entries, gives_codes)
    return _native.average_pool(x.contiguous(), *window, entries[0], int(entries[1]), *output, None)


def _fake_average_pool(x: Tensor, qparams: Tensor, gives_codes: bool, *window: Any) -> Tensor:
    kernel_size, stride, padding, ceil_mode, _ = window
    shape = _pooled_shape(x, kernel_size, stride, padding, 1, ceil_mode)
    return x.new_empty(shape, dtype=_result_type(gives_codes))


AVERAGE_POOL = _define(
    "static_average_pool(Tensor x, Tensor qparams, bool gives_codes, int[] kernel_size, int[] stride, "
    "int[] padding, bool ceil_mode, bool count_include_pad) -> Tensor",
    _average_pool,
    _fake_average_pool,
)


def _adaptive_average_pool(x: Tensor, qparams: Tensor, gives_codes: bool, output_size: Ints) -> Tensor:
    window, rest = zip(*map(divmod, x.shape[1:-1], output_size), strict=True)
    if not any(rest):
        return _average_pool(x, qparams, gives_codes, window, window, [0] * len(window), False, True)
    # These windows differ in size, which kern's pooling does not allow.
    found = QParams(*qparams.tolist())
    values = dequantize(x.contiguous(), found.scale, int(found.zero_point)).movedim(-1, 1)
    means: Tensor = getattr(functional, f"adaptive_avg_pool{x.ndim - 2}d")(values, output_size).movedim(1, -1)
    return _quantize(means, qparams) if gives_codes else means.contiguous()


def _fake_adaptive_average_pool(x: Tensor, qparams: Tensor, gives_codes: bool, output_size: Ints) -> Tensor:
    return x.new_empty((x.shape[0], *output_size, x.shape[-1]), dtype=_result_type(gives_codes))


ADAPTIVE_AVERAGE_POOL = _define(
    "static_adaptive_average_pool(Tensor x, Tensor qparams, bool gives_codes, int[] output_size) -> Tensor",
    _adaptive_average_pool,
    _fake_adaptive_average_pool,
)
