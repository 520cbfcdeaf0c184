"""Operators that reorder and join the columns of pooled outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, on_host

# ---- Permuting ----


def _permute(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    return _native.columns_permute(
        pooled_embs, on_host(offset_dim_list), "offsets", on_host(permute_list), False, None
    )


def _keep_plan(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.plan = inputs[1:]  # a module may have made it in inference mode, which save_for_backward() refuses


def _permute_back(ctx: Any, gradient: Tensor) -> Any:
    offsets, permutation, permuted_offsets, inverse = ctx.plan
    return torch.ops.fbgemm.permute_pooled_embs(gradient, permuted_offsets, inverse, offsets, permutation)


for _suffix in "", "_split", "_auto_grad", "_auto_grad_split":
    define(
        f"permute_pooled_embs{_suffix}(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, "
        "Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor",
        _permute,
        lambda pooled_embs, *lists: pooled_embs.new_empty(pooled_embs.shape),
        setup_context=_keep_plan,
        backward=_permute_back,
    )

# ---- Joining ----


def _merge(
    pooled_embeddings: Sequence[Tensor], uncat_dim_size: int, target_device: torch.device, cat_dim: int = 1
) -> Tensor:
    if cat_dim not in (0, 1):
        raise ValueError(f"cat_dim must be 0 or 1, not {cat_dim}")
    for part in pooled_embeddings:
        if part.ndim != 2 or part.shape[1 - cat_dim] != uncat_dim_size:
            raise ValueError(
                f"each of pooled_embeddings must be a matrix whose dimension {1 - cat_dim} is "
                f"{uncat_dim_size}, not of shape {list(part.shape)}"
            )
    parts = [part.to(target_device) for part in pooled_embeddings]
    if cat_dim == 0 or not parts or parts[0].itemsize == 1:  # kern joins columns of 2 bytes or more
        return torch.cat(parts, cat_dim)
    joined: Tensor = _native.columns_concat(parts, None)
    return joined


def _fake_merged(
    pooled_embeddings: Sequence[Tensor], uncat_dim_size: int, target_device: torch.device, cat_dim: int = 1
) -> Tensor:
    joined = sum(part.shape[cat_dim] for part in pooled_embeddings)
    shape = (uncat_dim_size, joined) if cat_dim else (joined, uncat_dim_size)
    return pooled_embeddings[0].new_empty(shape, device=target_device)


def _keep_parts(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    parts, _, _, ctx.dim = inputs
    ctx.sizes, ctx.devices = [part.shape[ctx.dim] for part in parts], [part.device for part in parts]


def _split_gradient(ctx: Any, gradient: Tensor) -> list[Tensor]:
    return [
        part.to(device)
        for part, device in zip(torch.split(gradient, ctx.sizes, ctx.dim), ctx.devices, strict=True)
    ]


define(
    "merge_pooled_embeddings(Tensor[] pooled_embeddings, SymInt uncat_dim_size, Device target_device, "
    "SymInt cat_dim=1) -> Tensor",
    _merge,
    _fake_merged,
    setup_context=_keep_parts,
    backward=_split_gradient,
)
