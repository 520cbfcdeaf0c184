"""Fake quantization, with its straight-through gradient."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern._types import Rounding
from kern.torch._checks import require_type
from kern.torch.functional._function import define_function


def fake_quantize(
    x: Tensor,
    scale: float | Tensor,
    zero_point: int | Tensor,
    dtype: torch.dtype = torch.uint8,
    *,
    channel_axis: int | None = None,
    code_range: tuple[int, int] | None = None,
    rounding: Rounding = "round_then_add",
) -> Tensor:
    """kern.fake_quantize(). The gradient passes to `x` wherever its code did not saturate.

    Tensors of parameters, as Observer.calculate_qparams() gives them, are read on their device without a
    wait, and a compiled graph stays valid when they change. They get no gradient.
    """
    require_type("x", x, Tensor)
    coding = dtype, code_range, rounding
    if not isinstance(scale, Tensor):
        if channel_axis is not None or isinstance(zero_point, Tensor):
            raise TypeError("with a channel_axis, or beside a tensor of zero points, scale must be a tensor")
        return _whole(x, scale, zero_point, *coding)  # type: ignore[no-any-return]
    if scale.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError("scale gets no gradient from fake_quantize(): detach() it")
    if not isinstance(zero_point, Tensor):
        zero_point = scale.new_full(scale.shape, operator.index(zero_point), dtype=torch.int32)
    return _by_channel(x, scale, zero_point, channel_axis, *coding)  # type: ignore[no-any-return]


def _like_x(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


# ---- With numbers ----


def _on_whole(x: Tensor, scale: float, zero_point: int, dtype: torch.dtype, *coding: Any) -> Tensor:
    return _native.fake_quantize(x, scale, zero_point, dtype, None, *coding, None)


def _mask_whole(
    x: Tensor, gradient: Tensor, scale: float, zero_point: int, dtype: torch.dtype, *coding: Any
) -> Tensor:
    return _native.fake_quantize_backward(x, gradient, scale, zero_point, dtype, None, *coding, None)


# ---- With tensors. Without an axis, `x` is one channel along a new one. ----


def _on_channels(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None, dtype: torch.dtype, *coding: Any
) -> Tensor:
    if axis is not None:
        return _native.fake_quantize(x, scale, zero_point, dtype, axis, *coding, None)
    y = x.new_empty(x.shape)
    _native.fake_quantize(x[None], scale, zero_point, dtype, 0, *coding, y[None])
    return y


def _mask_channels(
    x: Tensor,
    gradient: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int | None,
    dtype: torch.dtype,
    *coding: Any,
) -> Tensor:
    if axis is not None:
        return _native.fake_quantize_backward(x, gradient, scale, zero_point, dtype, axis, *coding, None)
    of_x = x.new_empty(x.shape)
    _native.fake_quantize_backward(x[None], gradient[None], scale, zero_point, dtype, 0, *coding, of_x[None])
    return of_x


def _define(name: str, parameters: str, tensors: int, forward: Any, mask: Any) -> Any:
    """`tensors` of the `parameters` are tensors, and come first."""
    arguments = f"{parameters}, ScalarType dtype, int[]? code_range, str rounding"

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], *others(inputs)[:tensors])
        ctx.options = others(inputs)[tensors:]

    def others(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return inputs[-(arguments.count(",") + 1) :]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, *saved = ctx.saved_tensors
        return masked(x, gradient, *saved, *ctx.options), *[None] * (tensors + len(ctx.options))

    def mask_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The mask is linear in its gradient, and piecewise constant in `x`."""
        return None, *backward(ctx, gradient)

    masked = define_function(
        f"{name}_backward(Tensor x, Tensor gradient, {arguments}) -> Tensor",
        mask,
        _like_x,
        setup_context=save,
        backward=mask_backward,
    )
    return define_function(
        f"{name}(Tensor x, {arguments}) -> Tensor", forward, _like_x, setup_context=save, backward=backward
    )


_whole = _define("fake_quantize", "float scale, int zero_point", 0, _on_whole, _mask_whole)
_by_channel = _define(
    "fake_quantize_channels",
    "Tensor scale, Tensor zero_point, int? channel_axis",
    2,
    _on_channels,
    _mask_channels,
)
