"""Makes a differentiable, traceable function out of a call of kern's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kern.torch._library import define, is_traced, refuse_tangents


def define_function(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Registers `schema` in torch.ops.kern, and returns a function that takes its arguments by position.

    The first argument must be a tensor. Only a traced call goes through the dispatcher, which costs several
    times as much as a small kernel.

    Args:
        kernel: Calls kern. Its results must be new tensors.
        fake: Gives results of the right shapes and types, without reading any values.
        setup_context, backward: As for torch.library.register_autograd(). `backward` must call only PyTorch
            and functions that were made here. Without one, the results need no gradient. A function that is
            itself a gradient, and has none of its own, takes `backward=no_second_derivative`.
    """
    name = schema[: schema.index("(")]
    save = setup_context or _save_nothing
    define(schema, kernel, fake, setup_context=save if backward else None, backward=backward)
    operator = getattr(torch.ops.kern, name).default

    def forward(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        save(ctx, args, output)
        return output

    # The class's name shows in a result's grad_fn.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward or no_second_derivative)}
    recorded: Any = type(f"Kern{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

    def call(*args: Any) -> Any:
        if backward is not None and forward_ad._current_level >= 0:
            refuse_tangents(name, args)
        if is_traced(args[0]) or torch._C._are_functorch_transforms_active():
            return operator(*args)
        if backward is not None and torch.is_grad_enabled():
            for arg in args:
                if isinstance(arg, Tensor) and arg.requires_grad:
                    return recorded.apply(*args)
        return kernel(*args)

    return call


def no_second_derivative(ctx: Any, *gradients: Tensor) -> NoReturn:
    raise NotImplementedError("this function of kern's has no second derivative")


def _save_nothing(ctx: Any, inputs: object, output: object) -> None:
    pass
