"""Handles tables among the `inputs` of backward() and of autograd.grad().

A lookup's graph leads only to its module's anchor. A pass that is after another tensor of the tables, such as
one of TorchRec's parameters, would therefore skip the lookup in silence. PyTorch has no hook that sees the
inputs of a pass, so this file wraps the private function through which both calls start one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from kern.fbgemm._training_lookup import BatchedTables

_MODULES: WeakSet[BatchedTables] = WeakSet()


def watch_inputs(module: BatchedTables) -> None:
    _MODULES.add(module)
    _wrap_engine()


@functools.cache
def _wrap_engine() -> None:
    autograd: Any = torch.autograd
    run = autograd._engine_run_backward

    @functools.wraps(run)
    def run_with_anchors(*args: Any, **options: Any) -> Any:
        if len(args) > 4 and args[4]:
            args = *args[:4], _with_anchors(args[4], options["accumulate_grad"]), *args[5:]
        return run(*args, **options)

    autograd._engine_run_backward = run_with_anchors


def _with_anchors(inputs: tuple[Any, ...], accumulates: bool) -> tuple[Any, ...]:
    """Adds the anchor of each module whose whole tables a backward() is after, and refuses other tables.

    A part cannot stand for the whole: the module's other tables would train too, and a rank without a shard
    would leave out the collectives of the pass.
    """
    given = set(map(id, inputs))
    memories = _memories_of(x for x in inputs if not _is_detached(x))
    for module in list(_MODULES):
        anchor, flats = module._anchor_and_flats()
        if not anchor.requires_grad or memories.isdisjoint(_memories_of(flats)):
            continue
        if accumulates and given.issuperset(map(id, flats)) and id(anchor) not in given:
            inputs = *inputs, anchor
        elif id(anchor) not in given or not (accumulates or anchor is flats[0]):
            raise RuntimeError(
                f"the `inputs` of {'backward' if accumulates else 'autograd.grad'}() hold a table of a "
                f"{type(module).__name__}, which would get no gradient from its lookups: leave the tables "
                "out, or train them by a backward() without `inputs`"
            )
    return inputs


def _is_detached(value: object) -> bool:
    """Whoever detaches a table, as for functional_call(), asks only for the gradient of that new tensor."""
    return isinstance(value, Tensor) and value.is_leaf and not isinstance(value, nn.Parameter)


def _memories_of(values: Iterable[object]) -> set[int]:
    tensors = (x for x in values if isinstance(x, Tensor) and torch._C._has_storage(x))
    return set(map(torch._C._storage_id, tensors))  # type: ignore[attr-defined]
