"""The activation, the interaction and the loss of a recommender. All tensors are float32."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern._types import Activation, PairOrder
from kern.torch._checks import require_type
from kern.torch.functional._function import define_function, no_second_derivative


def activate(x: Tensor, activation: Activation, bias: Tensor | None = None) -> Tensor:
    """kern.activate(), with gradients for `x` and `bias`. Those of GELU and SiLU are PyTorch's."""
    require_type("x", x, Tensor)
    return _activate(x, activation, bias)  # type: ignore[no-any-return]


def interact(x: Tensor, features: int, *, order: PairOrder = "lower") -> Tensor:
    """kern.interact(), with its gradient. The order "upper" is that of TorchRec's InteractionArch."""
    require_type("x", x, Tensor)
    return _interact(x, features, order)  # type: ignore[no-any-return]


def logistic_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """torch.nn.functional.binary_cross_entropy_with_logits(), which finds its gradient in the same pass."""
    require_type("logits", logits, Tensor)
    return _logistic_loss(logits, labels)[0]  # type: ignore[no-any-return]


def _like_first(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


# ---- Activation ----


def _through_activation(
    output: Tensor, gradient: Tensor, activation: str, of_bias: bool
) -> tuple[Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    of_x, bias = _native.activate_backward(output, gradient, activation, of_bias, None)
    return of_x, output.new_empty(0) if bias is None else bias


def _fake_through_activation(
    output: Tensor, gradient: Tensor, activation: str, of_bias: bool
) -> tuple[Tensor, Tensor]:
    return output.new_empty(output.shape), output.new_empty(output.shape[-1:].numel() if of_bias else 0)


def _save_activation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.activation, bias = inputs
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.save_for_backward(*{"none": (), "relu": (output,)}.get(ctx.activation, (x, bias)))


def _activation_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    activation, of_bias = ctx.activation, ctx.needs_input_grad[2]
    if activation == "relu":
        of_x, bias = _activate_backward(*ctx.saved_tensors, gradient, activation, of_bias)
        return of_x, None, bias.view(ctx.bias_shape) if of_bias else None
    if activation != "none":
        x, bias = ctx.saved_tensors
        x = x if bias is None else x + bias.reshape(x.shape[-1:])
        if activation == "silu":
            gradient = torch.ops.aten.silu_backward(gradient, x)
        else:
            approximate = "tanh" if activation == "gelu_tanh" else "none"
            gradient = torch.ops.aten.gelu_backward(gradient, x, approximate=approximate)
    return gradient, None, gradient.sum_to_size(gradient.shape[-1:]).view(ctx.bias_shape) if of_bias else None


_activate = define_function(
    "activate(Tensor x, str activation, Tensor? bias) -> Tensor",
    lambda x, activation, bias: _native.activate(x, activation, bias, None),
    _like_first,
    setup_context=_save_activation,
    backward=_activation_backward,
)
_activate_backward = define_function(
    "activate_backward(Tensor output, Tensor gradient, str activation, bool of_bias) -> (Tensor, Tensor)",
    _through_activation,
    _fake_through_activation,
    backward=no_second_derivative,
)


# ---- Interaction ----


def _fake_interact(x: Tensor, features: int, order: str) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // features + features * (features - 1) // 2)


def _save_interaction(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.features, ctx.order = inputs
    ctx.save_for_backward(x)


def _interaction_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _interact_backward(*ctx.saved_tensors, gradient, ctx.features, ctx.order), None, None


_interact = define_function(
    "interact(Tensor x, int features, str order) -> Tensor",
    lambda x, features, order: _native.interact(x, features, order, None),
    _fake_interact,
    setup_context=_save_interaction,
    backward=_interaction_backward,
)
_interact_backward = define_function(
    "interact_backward(Tensor x, Tensor gradient, int features, str order) -> Tensor",
    lambda x, gradient, features, order: _native.interact_backward(x, gradient, features, order, None),
    _like_first,
    backward=no_second_derivative,
)


# ---- Loss ----


def _save_loss(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[0], output[1])


def _loss_backward(ctx: Any, of_loss: Tensor | None, of_slopes: Tensor | None) -> tuple[Tensor | None, ...]:
    """`slopes` is the gradient of the loss by the logits, so a second derivative arrives as `of_slopes`."""
    logits, slopes = ctx.saved_tensors
    count, of_logits, of_labels = logits.numel(), None, None
    if of_loss is not None:
        of_logits = of_loss * slopes
        of_labels = of_loss * logits / -count if ctx.needs_input_grad[1] else None
    if of_slopes is not None:
        chance = logits.sigmoid()
        of_logits = of_slopes * chance * (1 - chance) / count + (0 if of_logits is None else of_logits)
        of_labels = of_slopes / -count + (0 if of_labels is None else of_labels)
    return of_logits, of_labels


_logistic_loss = define_function(
    "logistic_loss(Tensor logits, Tensor labels) -> (Tensor, Tensor)",
    lambda logits, labels: _native.logistic_loss(logits, labels, True, None),
    lambda logits, labels: (logits.new_empty(()), logits.new_empty(logits.shape)),
    setup_context=_save_loss,
    backward=_loss_backward,
)
