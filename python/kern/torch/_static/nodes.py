"""Reading the nodes of an exported graph."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

aten = torch.ops.aten

_SIZE_READERS = aten.sym_size.int, aten.sym_numel.default


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """An operator's arguments by name, with their defaults."""
    target: Any = node.target
    parameters = getattr(target, "default", target)._schema.arguments
    named = {parameter.name: parameter.default_value for parameter in parameters}
    return named | dict(zip(named, node.args, strict=False)) | node.kwargs


def first_input(node: fx.Node) -> Any:
    return node.args[0]


def example_of(node: fx.Node) -> Any:
    """The fake tensor or the symbolic number that the node gave while it was exported."""
    return node.meta.get("val")


def readers_of(node: fx.Node) -> list[fx.Node]:
    """The users that read a tensor's values, and not only its sizes."""
    return [user for user in node.users if user.target not in _SIZE_READERS]


def only_reader_of(node: fx.Node) -> fx.Node | None:
    readers = readers_of(node)
    return readers[0] if len(readers) == 1 else None


def sources_of(node: fx.Node) -> list[Tensor] | None:
    """The model's tensors that a constant is computed from, or None if the node is no constant."""
    sources, pending, seen = [], [node], {node}
    while pending:
        current = pending.pop()
        if current.op == "get_attr" and isinstance(value := _attribute(current), Tensor):
            sources.append(value)
        elif current.target is not operator.getitem and not _is_repeatable(current.target):
            return None
        pending += [each for each in current.all_input_nodes if each not in seen]
        seen.update(current.all_input_nodes)
    return sources


def value_of(argument: Any) -> Any:
    """Computes an argument whose nodes are constants, such as a weight under weight_norm()."""

    def compute(node: Any) -> Any:
        if node.op == "get_attr":
            return _attribute(node)
        return node.target(*value_of(node.args), **value_of(node.kwargs))

    return fx.map_arg(argument, compute)


def _attribute(node: fx.Node) -> object:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def _is_repeatable(target: object) -> bool:
    return isinstance(target, OpOverload) and torch.Tag.nondeterministic_seeded not in target.tags
