"""Refusing a model that carries state from call to call, which a graph would hold as a constant.

A cache that is filled once is no such state. Nor is a tensor that each call stores and none reads back.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from kern.torch._static.nodes import value_of
from kern.torch._static.results import agree, results_of


def changed_by_a_second_call(
    model: nn.Module, tensors: Sequence[Tensor], first: Sequence[Tensor]
) -> list[str]:
    """Names the attributes that a second call replaces or writes to. `first` are the results of the first."""
    before = tensors_held_by(model)  # which keeps them alive, so that their ids stay their own
    stamps = {name: _stamps(held) for name, held in before.items()}
    second = results_of(model, tensors)
    changed = [name for name, held in tensors_held_by(model).items() if _stamps(held) != stamps.get(name)]
    if not agree(second, first):
        raise refusal(changed)
    return changed


def tensors_held_by(model: nn.Module) -> dict[str, list[Tensor]]:
    """For each buffer, parameter and plain attribute, its tensors: it may be a container of several."""
    held = {}
    for prefix, module in model.named_modules():
        for name, value in (vars(module) | module._buffers | module._parameters).items():
            tensors = [x for x in tree_leaves(value) if isinstance(x, Tensor)]
            if tensors and name not in ("_buffers", "_parameters"):
                held[f"{prefix}.{name}"] = tensors
    return held


def require_unread(graph: fx.Graph, held: dict[str, list[Tensor]], changed: Collection[str]) -> None:
    """Finds the state that happened to make no difference on batch 0. `held` is from just before export."""
    constants = [value_of(node) for node in graph.find_nodes(op="get_attr") if node.users]
    read = {_storage_of(x) for x in constants if isinstance(x, Tensor) and x.numel()}
    if names := [name for name in changed if not read.isdisjoint(map(_storage_of, held.get(name, ())))]:
        raise refusal(names)


def refusal(names: Sequence[str]) -> ValueError:
    """The names start at capture.py's FlatModel."""
    what = repr(names[0].removeprefix("model.")) if names else "result for the same batch"
    return ValueError(
        f"the model changes its {what} even in eval(), but a calibrated model keeps no state between calls: "
        "pass the state as an argument and return the new one, or convert without calibration"
    )


def _stamps(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(id(x), 0 if x.is_inference() else x._version) for x in tensors]


def _storage_of(tensor: Tensor) -> int:
    is_plain = tensor.layout == torch.strided and type(tensor) in (Tensor, nn.Parameter)
    return tensor.untyped_storage().data_ptr() if is_plain else id(tensor)
