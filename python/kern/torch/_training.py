"""The lookup that has a backward: an autograd Function when eager, and two operators when compiled.

The operators take a handle of the module, and not its tables. A compiler that saw tables being written would
be free to copy them, and it can represent neither a sparse gradient nor a cache. The learning rate and the
step count stay out of the graph too. What keeps the backward in the graph is that it returns the gradient
of an `anchor`, a tensor of one element that is otherwise unused.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kern.torch._handles import module_of
from kern.torch._library import define
from kern.torch._lookup import new_result

if TYPE_CHECKING:
    from kern.torch._embedding import EmbeddingBags

_TICKET = "_kern_ticket"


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
        ctx.module = module
        ctx.save_for_backward(indices, offsets, sample_weights)  # which notices if they are modified
        result, ctx.ticket = module._forward(
            module._bags(indices, offsets, sample_weights), has_backward=True
        )
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wants_weights, *trained = ctx.needs_input_grad[3:]
        bags = ctx.module._bags(*ctx.saved_tensors)
        # Autograd forgets that a sparse gradient is coalesced if it has the only reference.
        ctx.gradients = ctx.module._backward(bags, ctx.ticket, gradient, wants_weights, trained)
        return None, None, None, *ctx.gradients


def _lookup(handle: Tensor, anchor: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """The backward takes its handle from here, so a lookup that is recomputed comes before the update.

    A cache's ticket travels on that handle's storage, which lives until the backward or the graph's end.
    """
    module = module_of(handle)
    result, ticket = module._forward(module._bags(*args[:3]), has_backward=module.training)
    for_backward = handle.clone()
    if ticket:
        vars(for_backward.untyped_storage())[_TICKET] = ticket
    return result, for_backward


def _fake_lookup(*args: Any) -> tuple[Tensor, Tensor]:
    handle, _, indices, offsets, _, feature_dims, pooling = args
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
    leaves = module._trained() if trains else []
    bags = module._bags(indices, offsets, sample_weights)
    ticket = getattr(handle.untyped_storage(), _TICKET, None) if module.cache else None
    of_weights, *of_leaves = module._backward(
        bags, ticket, gradient, wants_weights, [t.requires_grad for t in leaves]
    )
    if module.optimizer is None:
        wanted = [(table, g) for table, g in zip(leaves, of_leaves, strict=True) if g is not None]
        torch.autograd.backward([table for table, _ in wanted], [g for _, g in wanted])
    return torch.zeros_like(unique), gradient.new_empty(0) if of_weights is None else of_weights


def _fake_lookup_backward(*args: Any) -> tuple[Tensor, Tensor]:
    _, unique, indices, _, _, gradient, _, wants_weights = args
    return torch.empty_like(unique), gradient.new_empty(indices.shape if wants_weights else 0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, _, indices, offsets, sample_weights, _, _ = inputs
    ctx.save_for_backward(output[1], indices, offsets, sample_weights)


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    handle, *bags = ctx.saved_tensors
    trains, wants_weights = ctx.needs_input_grad[1], ctx.needs_input_grad[4]
    # The compiler merges calls that have equal arguments, but holds no two empty tensors to be equal.
    unique = torch.empty(1, dtype=torch.float32, device=gradient.device)
    of_anchor, of_weights = torch.ops.kern.module_lookup_backward(
        handle, unique, *bags, gradient, trains, wants_weights
    )
    return None, of_anchor if trains else None, None, None, of_weights if wants_weights else None, None, None


_BAGS = "Tensor indices, Tensor? offsets, Tensor? sample_weights"
define(
    f"module_lookup(Tensor handle, Tensor anchor, {_BAGS}, int[] feature_dims, str pooling) "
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
