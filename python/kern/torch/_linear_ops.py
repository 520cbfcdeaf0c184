"""The operators of QuantizedLinear, which graphs, autograd, autocast and GPUs go through."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kern import _native
from kern._matrix import PackedWeights, linear
from kern.torch._expand import expand
from kern.torch._library import define, define_autocast
from kern.torch._weight_form import WeightForm

FLOAT_TYPES = torch.float32, torch.float16, torch.bfloat16

# Each activation of kern.linear(), and its gradient as a function of the output's gradient and the input.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "none": (lambda x: x, lambda gradient, x: gradient),
    "relu": (functional.relu, partial(torch.ops.aten.threshold_backward, threshold=0)),
    "gelu": (functional.gelu, torch.ops.aten.gelu_backward),
    "gelu_tanh": (
        partial(functional.gelu, approximate="tanh"),
        partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    ),
    "silu": (functional.silu, torch.ops.aten.silu_backward),
}


def require_input(x: Tensor, packed: Tensor) -> None:
    if x.dtype not in FLOAT_TYPES:
        raise TypeError(f"the input must be float32, float16 or bfloat16, not {x.dtype}")
    if x.device != packed.device:
        raise RuntimeError(f"the input is on {x.device}, but the layer is on {packed.device}")


def _check_call(x: Tensor, packed: Tensor, inputs: int) -> None:
    require_input(x, packed)
    if x.ndim == 0 or x.shape[-1] != inputs:
        found = x.shape[-1] if x.ndim else 0
        raise ValueError(f"the input's last dimension must be the layer's {inputs} inputs, not {found}")


def _packed_linear(
    x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int, inputs: int, form: str, activation: str
) -> Tensor:
    _check_call(x, packed, inputs)
    if not packed.is_cpu:
        return apply_expanded(x, _unpack_weights(packed, outputs, inputs, form), bias, activation)
    y = _native.stored_linear(x, packed, bias, activation)
    if y.shape[-1] != outputs:  # a compiled graph would read past the result
        raise ValueError(f"the weights must have {outputs} outputs, not {y.shape[-1]}")
    return y


def apply_expanded(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        y = functional.linear(x.float(), weight, None if bias is None else bias.float())
        return ACTIVATIONS[activation][0](y).to(x.dtype)


def _fake_packed_linear(
    x: Tensor, packed: Tensor, bias: Tensor | None, outputs: int, inputs: int, form: str, activation: str
) -> Tensor:
    _check_call(x, packed, inputs)
    return x.new_empty((*x.shape[:-1], outputs))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, packed, bias, *ctx.form, ctx.activation = inputs
    ctx.save_for_backward(None if ctx.activation == "none" else x, packed, bias)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The gradients of the input and the bias, as if quantizing the input were exact."""
    x, packed, bias = ctx.saved_tensors
    if ctx.activation != "none":
        unactivated = torch.ops.kern.packed_linear(x, packed, bias, *ctx.form, "none")
        gradient = ACTIVATIONS[ctx.activation][1](gradient, unactivated)
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = (gradient.float() @ torch.ops.kern.unpack_weights(packed, *ctx.form)).to(gradient.dtype)
    if bias is not None and ctx.needs_input_grad[2]:
        of_bias = gradient.sum_to_size(bias.shape).to(bias.dtype)
    return of_x, None, of_bias, None, None, None, None


define(
    "packed_linear(Tensor x, Tensor packed, Tensor? bias, int outputs, int inputs, str form, str activation)"
    " -> Tensor",
    _packed_linear,
    _fake_packed_linear,
    setup_context=_setup_context,
    backward=_backward,
)
define_autocast("packed_linear")


def _unpack_weights(packed: Tensor, outputs: int, inputs: int, form: str) -> Tensor:
    if not packed.is_cpu:
        return expand(packed, outputs, inputs, WeightForm.named(form))
    values = torch.empty(outputs, inputs, dtype=torch.float32, device="cpu")
    _native.weights_unpack(_native.weights_open(packed.contiguous(), False), values, None, None)
    return values


def _fake_unpack_weights(packed: Tensor, outputs: int, inputs: int, form: str) -> Tensor:
    return packed.new_empty((outputs, inputs), dtype=torch.float32)


define(
    "unpack_weights(Tensor packed, int outputs, int inputs, str form) -> Tensor",
    _unpack_weights,
    _fake_unpack_weights,
)


# ---- The operator on plain weights, which graphs that kern 1.0 stored name. It packs at every call. ----


def _scaled(weight: Tensor, scale: Tensor | None) -> Tensor:
    return weight.float() if scale is None else weight * scale[:, None]


def _plain_linear(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight.is_cpu:
        return linear(x, PackedWeights(weight, scale), bias)
    return apply_expanded(x, _scaled(weight, scale), bias, "none")


def _save_plain_weights(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])


define(
    "linear(Tensor x, Tensor weight, Tensor? scale, Tensor? bias) -> Tensor",
    _plain_linear,
    lambda x, weight, scale, bias: x.new_empty((*x.shape[:-1], weight.shape[0])),
    setup_context=_save_plain_weights,
    backward=lambda ctx, gradient: (gradient @ _scaled(*ctx.saved_tensors), None, None, None),
)
