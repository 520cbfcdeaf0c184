"""Refuses the uses of a fused table's parameter that would have no effect on its step."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from kern.fbgemm._training_steps import raise_after_pass

_IS_UNCLIPPED = "_kern_is_unclipped"


def guard_parameter(parameter: Tensor, is_clipped: bool) -> None:
    """`is_clipped` says whether the table's module has gradient_clipping."""
    setattr(parameter, _IS_UNCLIPPED, not is_clipped)
    _watch_clipping()
    trains = parameter.requires_grad
    parameter.requires_grad_()  # a frozen tensor takes no hook
    parameter.register_post_accumulate_grad_hook(_refuse_gradient)  # type: ignore[no-untyped-call]
    parameter.requires_grad_(trains)


def _refuse_gradient(parameter: Tensor) -> None:
    """Zeros pass, since programs add `0 * parameter.sum()` to a loss so that no parameter goes unused."""
    gradient, parameter.grad = parameter.grad, None
    if gradient is not None and gradient.any():
        raise_after_pass(
            RuntimeError(
                "the loss uses the parameter of a fused table, but only its lookups train that table: "
                "detach() it, or use weight_decay for a penalty, or the dense compute kernel"
            )
        )


@functools.cache
def _watch_clipping() -> None:
    """Wraps the helper of clip_grad_norm_(), since programs may have imported that function already.

    TorchRec's GradientClippingOptimizer passes: it leaves out the parameters that have no gradient.
    """
    clip_grad: Any = torch.nn.utils.clip_grad
    clip = clip_grad._clip_grads_with_norm_

    @functools.wraps(clip)
    def check_and_clip(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> None:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if max_norm != math.inf and any(map(_escapes_clipping, parameters)):
            raise RuntimeError(
                "clip_grad_norm_() cannot reach fused tables, which have stepped in the backward: give them "
                "gradient_clipping=True, or leave them out with TorchRec's in_backward_optimizer_filter()"
            )
        clip(parameters, max_norm, *args, **kwargs)

    clip_grad._clip_grads_with_norm_ = check_and_clip


def _escapes_clipping(parameter: Tensor) -> bool:
    return getattr(parameter, _IS_UNCLIPPED, False) and parameter.requires_grad and parameter.grad is None
