"""Turns a state_dict of whole tables into this rank's. All ranks succeed, or all raise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from kern.torch.distributed._group import Group, require_same
from kern.torch.distributed._layout import Layout
from kern.torch.distributed._shard import Shard

_NUMBERS = "step", "learning_rate"


class Entries(NamedTuple):
    """What a rank was given to load."""

    tensors: dict[str, tuple[tuple[int, ...], torch.dtype]]  # each sharded entry's shape and type
    numbers: dict[str, Tensor]
    has_all_rows: bool


def layouts_by_key(layouts: Sequence[Layout], prefix: str) -> dict[str, Layout]:
    names = "weights", "momentum", "variance"
    return {f"{prefix}{name}.{t}": layout for name in names for t, layout in enumerate(layouts)}


def keep_own_rows(
    group: Group, layouts: Sequence[Layout], state: dict[str, Any], prefix: str, *, copy: bool
) -> None:
    """Replaces the sharded entries of `state` by this rank's rows.

    If only rank 0 has the module's entries, as after `broadcast_from_rank0`, it sends each rank its rows.
    """
    sharded = {key: layout for key, layout in layouts_by_key(layouts, prefix).items() if key in state}
    numbers = {prefix + name: state[prefix + name] for name in _NUMBERS if prefix + name in state}
    with group.failing_together():
        for key in (*sharded, *numbers):
            if not isinstance(state[key], Tensor):
                raise TypeError(f"{key} must be a tensor, not {type(state[key]).__name__}")
        own = {key: layout.local(key, state[key], copy=copy) for key, layout in sharded.items()}
    entries = Entries(
        {key: (tuple(state[key].shape), state[key].dtype) for key in sharded},
        {key: value.cpu() for key, value in numbers.items()},
        not any(isinstance(state[key], DTensor | Shard) for key in sharded),
    )
    first, *others = group.gather(entries)
    if first.has_all_rows and not any(theirs.tensors or theirs.numbers for theirs in others):
        for key, (shape, dtype) in first.tensors.items():
            layout = layouts_by_key(layouts, prefix)[key]
            if group.rank == 0:
                for rank in range(1, group.size):
                    group.send(state[key][layout.rows_on(rank).start : layout.rows_on(rank).stop], rank)
            else:
                own[key] = group.receive((len(layout.own), *shape[1:]), dtype, 0)
        state.update(first.numbers)
    else:
        require_same("the entries to load", [(e.tensors, list(e.numbers)) for e in (first, *others)])
    state.update(own)
