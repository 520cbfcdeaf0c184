"""Operators that make new matrices from the named blocks of columns of pooled outputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, define_composite, on_host, to_device

Names = Sequence[Sequence[str]]

# A row of `permutes` is a kern_column_move and then a link, which FBGEMM's gradient follows and kern ignores.
_ROW = 6

# ---- From names to moves ----


def _link_repeats(moves: list[list[int]], keys: list[str]) -> None:
    """A key's first move names its next, and each later one names its next with a minus sign.

    The end of such a chain is the number of moves. A key that has only one move has 0.
    """
    moves_of: dict[str, list[int]] = {}
    for number, key in enumerate(keys):
        moves_of.setdefault(key, []).append(number)
    for first, *later in moves_of.values():
        for number, link in zip([first, *later], [*later, len(moves)] if later else [0], strict=True):
            moves[number].append(link if number == first else -link)


@lru_cache(maxsize=256)
def _plan(keys: Names, lengths: Sequence[Sequence[int]], groups: Names) -> tuple[NDArray[np.int32], ...]:
    """The moves, and the widths of the inputs and of the outputs."""
    if [len(names) for names in keys] != [len(widths) for widths in lengths]:
        raise ValueError("keys and lengths must have the same shape")
    places: dict[str, tuple[int, int, int]] = {}
    for src, (names, widths) in enumerate(zip(keys, lengths, strict=True)):
        for key, column, width in zip(names, accumulate(widths, initial=0), widths, strict=False):
            places.setdefault(key, (src, column, width))
    moves, out_widths = [], [0] * len(groups)
    for dst, group in enumerate(groups):
        for key in group:
            if key not in places:
                raise ValueError(f"groups[{dst}] names {key!r}, which is not among the keys")
            src, column, width = places[key]
            moves.append([src, dst, column, out_widths[dst], width])
            out_widths[dst] += width
    _link_repeats(moves, [key for group in groups for key in group])
    in_widths = [sum(widths) for widths in lengths]
    return (
        np.array(moves, np.int32).reshape(-1, _ROW),
        np.array(in_widths, np.int32),
        np.array(out_widths, np.int32),
    )


def _arguments(embs: Tensor, keys: Names, lengths: Sequence[Sequence[int]], groups: Names) -> tuple[Any, ...]:
    plan = _plan(tuple(map(tuple, keys)), tuple(map(tuple, lengths)), tuple(map(tuple, groups)))
    tensors = [torch.from_numpy(array.copy()) for array in plan]
    if not embs.is_cpu:
        tensors = [to_device(tensor, embs.device) for tensor in tensors]
    return *tensors, plan[2].tolist()


# ---- Moving ----


def _move(
    pooled_embs: Sequence[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: Sequence[int],
    reverse: bool = False,
) -> list[Tensor]:
    if pooled_embs and pooled_embs[0].itemsize == 1:  # kern moves elements of 2 bytes or more
        widened = [x.view(torch.uint8).short() for x in pooled_embs]
        moved = _move(widened, permutes, in_shapes, out_shapes, out_lengths, reverse)
        return [x.byte().view(pooled_embs[0].dtype) for x in moved]
    return list(_native.columns_regroup(pooled_embs, on_host(permutes), _ROW, out_lengths, reverse, None))


def _fake_moved(
    pooled_embs: Sequence[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: Sequence[int],
    reverse: bool = False,
) -> list[Tensor]:
    return [pooled_embs[0].new_empty(pooled_embs[0].shape[0], width) for width in out_lengths]


def _keep_moves(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.plan = inputs[1:4]  # TorchRec may have made it in inference mode, which save_for_backward() refuses
    ctx.widths, ctx.was_reverse = [x.shape[1] for x in inputs[0]], len(inputs) > 5 and inputs[5]


def _move_back(ctx: Any, given: list[Tensor]) -> Any:
    permutes, in_shapes, out_shapes = ctx.plan
    return torch.ops.fbgemm.permute_multi_embedding_function(
        given, permutes, out_shapes, in_shapes, ctx.widths, not ctx.was_reverse
    )


for _name, _more in (
    ("permute_multi_embedding", ""),
    ("permute_multi_embedding_function", ", bool reverse=False"),
):
    define(
        f"{_name}(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor out_shapes, "
        f"SymInt[] out_lengths{_more}) -> Tensor[]",
        _move,
        _fake_moved,
        setup_context=_keep_moves,
        backward=_move_back,
    )
define_composite(
    "kt_regroup_arguments(Tensor embs, str[][] keys, int[][] lengths, str[][] groups) "
    "-> (Tensor, Tensor, Tensor, int[])",
    _arguments,
)
define_composite(
    "regroup_keyed_tensor(Tensor[] pooled_embs, str[][] keys, int[][] lengths, str[][] groups) -> Tensor[]",
    lambda pooled_embs, keys, lengths, groups: torch.ops.fbgemm.permute_multi_embedding(
        pooled_embs, *_arguments(pooled_embs[0], keys, lengths, groups)
    ),
)
