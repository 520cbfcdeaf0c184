"""The operators that convert to small floats and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kern
from kern.fbgemm._ops.library import define


def _fake_of(dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda input, *_: input.new_empty(input.shape, dtype=dtype)


def _to_hfp8(input: Tensor, ebits: int, exponent_bias: int, max_pos: float) -> Tensor:
    if max_pos <= 0:
        raise ValueError(f"max_pos must be positive, not {max_pos}")
    return kern.float_quantize(input, dtype=torch.uint8, hfp8=(ebits, exponent_bias), largest=max_pos)


def _from_hfp8(input: Tensor, ebits: int, exponent_bias: int) -> Tensor:
    return kern.float_dequantize(input, hfp8=(ebits, exponent_bias))


def _to_bfloat16(input: Tensor) -> Tensor:
    return kern.float_quantize(input, dtype=torch.bfloat16, saturate=False, ties="away")


def _from_bfloat16(input: Tensor) -> Tensor:
    """Older releases of FBGEMM held the bits in a tensor of float16, and it still takes those."""
    return kern.float_dequantize(input.view(torch.bfloat16) if input.dtype == torch.float16 else input)


define(
    "FloatToHFP8Quantized(Tensor input, int ebits, int exponent_bias, float max_pos) -> Tensor",
    _to_hfp8,
    _fake_of(torch.uint8),
)
define(
    "HFP8QuantizedToFloat(Tensor input, int ebits, int exponent_bias) -> Tensor",
    _from_hfp8,
    _fake_of(torch.float32),
)
define("FloatToBfloat16Quantized(Tensor input) -> Tensor", _to_bfloat16, _fake_of(torch.bfloat16))
define("Bfloat16QuantizedToFloat(Tensor input) -> Tensor", _from_bfloat16, _fake_of(torch.float32))

# ---- Operators of kern's own, for what fbgemm_gpu does in Python. As operators, they can be traced. ----


def _narrow(input: Tensor, dtype: torch.dtype, loss_scale: float) -> Tensor:
    return kern.float_quantize(input, loss_scale, dtype, scale_multiplies=True)


def _keep_for_narrow(ctx: Any, inputs: tuple[Tensor, torch.dtype, float], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.loss_scale = inputs[2]


def _narrow_backward(ctx: Any, gradient: Tensor) -> Tensor:
    input: Tensor = ctx.saved_tensors[0]
    is_kept = (input * ctx.loss_scale).abs() <= torch.finfo(gradient.dtype).max
    scaled: Tensor = gradient.to(input.dtype) * ctx.loss_scale
    return scaled.where(is_kept, 0)


def _widen(input: Tensor, loss_scale: float) -> Tensor:
    return kern.float_dequantize(input, loss_scale, scale_multiplies=True)


def _keep_for_widen(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    ctx.dtype, ctx.loss_scale = inputs[0].dtype, inputs[1]


def _widen_backward(ctx: Any, gradient: Tensor) -> Tensor:
    scaled: Tensor = gradient / ctx.loss_scale
    return scaled.to(ctx.dtype)


def _to_mx4(input: Tensor, group_size: int, scale: Any) -> Tensor:
    return kern.mx4_quantize(input, group_size=group_size, scale=scale)


def _to_mx4_fake(input: Tensor, group_size: int, scale: str) -> Tensor:
    groups = (input.shape[-1] + group_size - 1) // group_size
    return input.new_empty((*input.shape[:-1], groups * (group_size // 2 + 1)), dtype=torch.uint8)


def _from_mx4(input: Tensor, group_size: int, dtype: torch.dtype) -> Tensor:
    return kern.mx4_dequantize(input, group_size=group_size, dtype=dtype)


def _from_mx4_fake(input: Tensor, group_size: int, dtype: torch.dtype) -> Tensor:
    groups = input.shape[-1] // (group_size // 2 + 1)
    return input.new_empty((*input.shape[:-1], groups * group_size), dtype=dtype)


define(
    "kern_narrow(Tensor input, ScalarType dtype, float loss_scale) -> Tensor",
    _narrow,
    lambda input, dtype, loss_scale: input.new_empty(input.shape, dtype=dtype),
    setup_context=_keep_for_narrow,
    backward=_narrow_backward,
)
define(
    "kern_widen(Tensor input, float loss_scale) -> Tensor",
    _widen,
    _fake_of(torch.float32),
    setup_context=_keep_for_widen,
    backward=_widen_backward,
)
define("kern_to_mx4(Tensor input, int group_size, str scale) -> Tensor", _to_mx4, _to_mx4_fake)
define("kern_from_mx4(Tensor input, int group_size, ScalarType dtype) -> Tensor", _from_mx4, _from_mx4_fake)
