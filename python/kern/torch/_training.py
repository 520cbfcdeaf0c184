"""The lookup that has a backward: an autograd Function when eager, and two operators when compiled.

The operators take a handle of the module, and not its tables, since a compiler cannot represent an
accumulated gradient, a sparse gradient or a cache. The backward stays in the graph because it returns the
gradient of an `anchor`, a tensor of one element that stands for the tables.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kern._cache import Ticket
from kern.torch._batches import BatchGradient
from kern.torch._handles import module_of
from kern.torch._library import define
from kern.torch._lookup import new_result
from kern.torch._parameters import sparse_gradients

if TYPE_CHECKING:
    from kern.torch._embedding import EmbeddingBags

_RECEIPT = "_kern_receipt"


# What a lookup leaves for its backward: the module's optimizer step at the time, the ticket that holds the
# batch's rows in a cache, and whether the module was in eval().
Receipt: TypeAlias = tuple[int, Ticket | None, bool]


class EagerLookup(torch.autograd.Function):
    """`trained` is the module's anchor, or all its Parameters."""

    @staticmethod
    def forward(
        ctx: Any,
        module: EmbeddingBags,
        indices: Tensor,
        offsets: Tensor | None,
        sample_weights: Tensor | None,
        *trained: Tensor,
    ) -> Tensor:
        wanted = ctx.needs_input_grad
        trains = True in wanted[4:]
        # Autograd notices if these are modified. The gradient of sample weights reads the tables too.
        read_again = trained if wanted[3] and not module.optimizer else ()
        ctx.save_for_backward(indices, offsets, sample_weights, *read_again)
        result, receipt = module._forward(module._bags(indices, offsets, sample_weights), trains, True)
        ctx.lookup = module, trained, trains, receipt
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The wrapper matters only under create_graph=True, and would add a twentieth to a small step.
        return (_guarded_eager_backward if torch.is_grad_enabled() else _eager_backward)(ctx, gradient)


_apply_directly = super(torch.autograd.Function, EagerLookup).apply


def eager_lookup(*args: Any) -> Tensor:
    """EagerLookup.apply(), whose Python serves only torch.func and would add a twentieth to a small step."""
    apply: Any = EagerLookup.apply if torch._C._are_functorch_transforms_active() else _apply_directly
    result: Tensor = apply(*args)
    return result


def _eager_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (module, trained, trains, receipt), wanted = ctx.lookup, ctx.needs_input_grad
    batch = BatchGradient(
        module._bags(*ctx.saved_tensors[:3]), gradient, receipt[1], gradient._version, receipt[2]
    )
    of_weights = module._sample_weight_gradient(batch, receipt, not trains) if wanted[3] else None
    if not module.optimizer:
        # Autograd forgets that a sparse gradient is coalesced if it has the only reference.
        ctx.gradients = sparse_gradients(batch, trained, wanted[4:])
        return None, None, None, of_weights, *ctx.gradients
    if trains:
        return None, None, None, of_weights, module._accumulator.offer(batch, trained[0])
    return None, None, None, of_weights, *[None] * len(trained)


_guarded_eager_backward: Callable[[Any, Tensor], tuple[Tensor | None, ...]] = once_differentiable(
    _eager_backward
)


def _lookup(handle: Tensor, anchor: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """Returns the result and a copy of the handle, whose storage carries the receipt to the backward."""
    module, trains = module_of(handle), args[-1]
    result, receipt = module._forward(module._bags(*args[:3]), trains, has_backward=trains)
    for_backward = handle.clone()
    vars(for_backward.untyped_storage())[_RECEIPT] = receipt
    return result, for_backward


def _fake_lookup(*args: Any) -> tuple[Tensor, Tensor]:
    handle, _, indices, offsets, _, feature_dims, pooling, _ = args
    return new_result(indices, offsets, feature_dims, pooling), torch.empty_like(handle)


def _lookup_backward(
    handle: Tensor,
    unique: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    sample_weights: Tensor | None,
    gradient: Tensor,
    trains: bool,
    wants_weights: bool,
) -> tuple[Tensor, Tensor]:
    module = module_of(handle)
    receipt = getattr(handle.untyped_storage(), _RECEIPT, (module.step, None, not module.training))
    batch = BatchGradient(
        module._bags(indices, offsets, sample_weights), gradient, receipt[1], None, receipt[2]
    )
    of_weights = (
        module._sample_weight_gradient(batch, receipt, not trains) if wants_weights else gradient.new_empty(0)
    )
    if trains:
        batch.copy_bags()  # the compiler reuses an operator's arguments as soon as it returns
        batch.set_gradient(gradient.clone())
        if module.optimizer:
            module._accumulator.offer(batch, module.anchor)
        else:
            module.weights.offer(batch)
    return torch.zeros_like(unique), of_weights


def _fake_lookup_backward(*args: Any) -> tuple[Tensor, Tensor]:
    _, unique, indices, _, _, gradient, _, wants_weights = args
    return torch.empty_like(unique), gradient.new_empty(indices.shape if wants_weights else 0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, indices, offsets, sample_weights, *_ = inputs
    ctx.save_for_backward(output[1], indices, offsets, sample_weights)


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    handle, *bags = ctx.saved_tensors
    trains, wants_weights = ctx.needs_input_grad[1], ctx.needs_input_grad[4]
    # The compiler merges calls that have equal arguments, but takes no two torch.empty() results as equal.
    unique = torch.empty(1, dtype=torch.float32, device=gradient.device)
    of_anchor, of_weights = torch.ops.kern.module_lookup_backward(
        handle, unique, *bags, gradient, trains, wants_weights
    )
    return None, of_anchor if trains else None, None, None, of_weights if wants_weights else None, *[None] * 3


_BAGS = "Tensor indices, Tensor? offsets, Tensor? sample_weights"
define(
    f"module_lookup(Tensor handle, Tensor anchor, {_BAGS}, int[] feature_dims, str pooling, bool trains) "
    "-> (Tensor, Tensor)",
    _lookup,
    _fake_lookup,
    setup_context=_setup_context,
    backward=_backward,
)
define(
    f"module_lookup_backward(Tensor handle, Tensor unique, {_BAGS}, Tensor gradient, bool trains, "
    "bool wants_weights) -> (Tensor, Tensor)",
    _lookup_backward,
    _fake_lookup_backward,
)
