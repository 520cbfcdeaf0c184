"""The lookups of kern.torch.Embedding and kern.torch.EmbeddingBag, and their gradients.

The `mode` of an Embedding is "none". On the CPU, python/native/table_layers.c turns PyTorch's bags into
kern's. On a GPU, tensor operations do, since the host cannot read the indices without a wait.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

import kern
from kern import _native
from kern._embedding import sample_weight_backward
from kern._tables import fields_of
from kern.torch import _adapter_lookups
from kern.torch._adapter_lookups import BadBagError, _count_by_bag, _is_readable, _without_minus_one
from kern.torch._library import define, is_traced

Form: TypeAlias = Literal["none", "dense", "sparse"]  # of the table's gradient


def look_up(
    weight: Tensor,
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    has_end: bool,
    padding: int | None,
) -> Tensor:
    if mode == "none":  # which gives the padding's row as it is
        if _is_readable(input):
            return _native.table_layer_forward(weight, input, None, None, mode, False, None)
        indices = _without_minus_one(input.reshape(-1))
        rows = weight.new_empty((*input.shape, weight.shape[1]))  # autograd would forbid writes to a view
        kern.embedding_bag(
            weight, indices, pooling="none", dtype=weight.dtype, out=rows.view(-1, weight.shape[1])
        )
        return rows
    if not _is_readable(input):
        if offsets is not None and offsets.numel() == has_end:
            return weight.new_empty(0, weight.shape[1])
        bags = input, offsets, weights, mode, has_end, padding
        return _adapter_lookups.embedding_bag(weight, None, weight.shape[1], *bags).to(weight.dtype)
    try:
        return _native.table_layer_forward(weight, input, offsets, weights, mode, has_end, padding)
    except ValueError as error:
        raise BadBagError(*error.args) from None


def gradients(
    weight: Tensor,
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    has_end: bool,
    padding: int | None,
    gradient: Tensor,
    form: Form,
    of_weights: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Those of the table and of the sample weights."""
    backward = _native.table_layer_backward if _is_readable(input) else _backward_on_gpu
    rows, values, of_samples = backward(
        weight, input, offsets, weights, mode, has_end, padding, gradient, form, of_weights
    )
    if form == "sparse":
        # Autograd would copy a view, and takes over a tensor that has its memory to itself.
        values = values.resize_(rows.shape[1], weight.shape[1]).to(weight.dtype)
        values = torch.sparse_coo_tensor(
            rows, values, weight.shape, is_coalesced=True, check_invariants=False
        )
    return values, of_samples


def _backward_on_gpu(
    weight: Tensor,
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: Any,
    has_end: bool,
    padding: int | None,
    gradient: Tensor,
    form: Form,
    of_weights: bool,
) -> tuple[Any, Any, Any]:
    indices = _without_minus_one(input)
    if padding is not None:
        indices = indices.masked_fill(indices == padding, -1)
    if offsets is not None and not has_end:
        offsets = functional.pad(offsets, (0, 1), value=input.shape[0])
    if mode == "mean" and padding is not None:  # kern's mean would count the padding
        mode, gradient = "sum", gradient.float() / _count_by_bag(indices >= 0, offsets).clamp(min=1)[:, None]
    bags = kern.Bags(indices, offsets, sample_weights=weights, pooling=mode, partial=True)
    gradient = gradient.reshape(-1, weight.shape[1])
    if form == "none":
        return None, None, sample_weight_backward(fields_of([weight]), bags, gradient)
    sums = kern.embedding_backward([weight], bags, gradient, sample_weight_gradient=of_weights)
    if form == "dense":
        return None, _spread(sums, weight), sums.sample_weight_gradient
    kern.synchronize(weight.device)  # a sparse tensor needs its size on the host, and must hold no bad row
    return sums.rows.resize_(1, int(sums.offsets[1])), sums.values, sums.sample_weight_gradient


def _spread(sums: kern.Gradients[Tensor], weight: Tensor) -> Tensor:
    """The dense gradient, without a wait. Unused entries, and any that bad data left, go to a spare row."""
    spare = weight.shape[0]
    entries = torch.arange(sums.rows.shape[0], device=weight.device)
    rows = torch.where(entries < sums.offsets[1], sums.rows.clamp(0, spare), spare)
    entry_of_row = entries.new_full((spare + 1,), -1).scatter_(0, rows, entries)
    return kern.embedding_bag(sums.values, entry_of_row[:spare], pooling="none", dtype=weight.dtype)


class Lookup(torch.autograd.Function):
    """The eager form. What needs no gradient comes in one tuple, which autograd does not look through."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, weights: Tensor | None, others: tuple[Any, ...]) -> Tensor:
        input, offsets, mode, has_end, padding, _ = others
        # Only the sample weights' gradient reads the rows. Otherwise they may change before the backward, as
        # max_norm makes them.
        ctx.save_for_backward(input, offsets, weights, weight if ctx.needs_input_grad[1] else None)
        ctx.weight, ctx.options = weight, others[2:]
        return look_up(weight, input, offsets, weights, mode, has_end, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, offsets, weights, saved = ctx.saved_tensors
        mode, has_end, padding, is_sparse = ctx.options
        batch = ctx.weight if saved is None else saved, input, offsets, weights, mode, has_end, padding
        of_table, of_weights, _ = ctx.needs_input_grad
        if torch.is_grad_enabled() or is_traced(gradient) or not torch._C._has_storage(gradient):
            return *_gradients_by_pytorch(batch, is_sparse, gradient, (of_table, of_weights)), None
        if (
            is_sparse and mode == "none"
        ):  # these values are the gradient's own rows, so there is nothing to sum
            skipped = -1 if padding is None else padding
            return (
                torch.ops.aten.embedding_sparse_backward.default(
                    gradient, input, len(ctx.weight), skipped, False
                ),
                None,
                None,
            )
        form: Form = "none" if not of_table else "sparse" if is_sparse else "dense"
        return *gradients(*batch, gradient, form, of_weights), None


def _gradients_by_pytorch(
    batch: tuple[Any, ...], is_sparse: bool, gradient: Tensor, wanted: tuple[bool, bool]
) -> list[Tensor | None]:
    """For a backward that is itself recorded, traced or batched, as by create_graph=True."""
    weight, input, offsets, weights, mode, has_end, padding = batch
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # New views keep the hooks of the layer's own tensors from running twice.
        table = weight.view_as(weight) if not is_sparse else weight.detach().requires_grad_()
        factors = None if weights is None else weights.view_as(weights)
        if mode == "none":
            found = functional.embedding(input, table, padding, sparse=is_sparse)
        else:
            found = functional.embedding_bag(
                input,
                table,
                offsets,
                mode=mode,
                sparse=is_sparse,
                per_sample_weights=None if factors is None else factors.to(table.dtype),
                include_last_offset=has_end and offsets is not None,
                padding_idx=padding,
            )
    inputs = [x for x, is_wanted in zip((table, factors), wanted, strict=True) if is_wanted]
    results = iter(torch.autograd.grad(found, inputs, gradient, create_graph=is_recorded))
    return [next(results) if is_wanted else None for is_wanted in wanted]


# ---- For torch.compile, which takes only bags with dense gradients ----


def _fake_look_up(*args: Any) -> Tensor:
    weight, input, offsets, _, _, has_end, _ = args
    bags = input.shape[0] if offsets is None else offsets.shape[0] - int(has_end)
    pooled: Tensor = weight.new_empty((bags, weight.shape[1]))
    return pooled


def _dense_gradients(*args: Any) -> tuple[Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    *batch, gradient, of_table, of_weights = args
    table, weights = gradients(*batch, gradient, "dense" if of_table else "none", of_weights)  # type: ignore[call-arg]
    return (
        gradient.new_empty(0) if table is None else table,
        gradient.new_empty(0, dtype=torch.float32) if weights is None else weights,
    )


def _fake_dense_gradients(*args: Any) -> tuple[Tensor, Tensor]:
    weight, input, *_, gradient, of_table, of_weights = args
    return (
        gradient.new_empty(weight.shape if of_table else 0),
        gradient.new_empty(input.shape if of_weights else 0, dtype=torch.float32),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    of_table, _, _, of_weights = ctx.needs_input_grad[:4]
    table, weights = torch.ops.kern.table_layer_backward(
        *ctx.saved_tensors, *ctx.options, gradient, of_table, of_weights
    )
    return table if of_table else None, None, None, weights if of_weights else None, None, None, None


_BATCH = (
    "Tensor weight, Tensor input, Tensor? offsets, Tensor? per_sample_weights, str mode, "
    "bool include_last_offset, int? padding_idx"
)
define(f"table_layer({_BATCH}) -> Tensor", look_up, _fake_look_up, setup_context=_save, backward=_backward)
define(
    f"table_layer_backward({_BATCH}, Tensor gradient, bool of_weight, bool of_per_sample_weights) "
    "-> (Tensor, Tensor)",
    _dense_gradients,
    _fake_dense_gradients,
)
