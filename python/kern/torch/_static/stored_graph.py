"""A graph module as plain data. PyTorch's own pickle of one traces its code again when it loads, which would
turn operators without inputs into constants, and would tie the file to kern's private names."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from kern.torch._static.ops import CONV, SHORTCUTS, conv_over_residual

_OPERATORS = {shortcut: operator for operator, shortcut in SHORTCUTS.items()} | {conv_over_residual: CONV}


def store_graph(module: fx.GraphModule) -> dict[str, Any]:
    """Gives "nodes", each a tuple of (name, kind, target, args, kwargs), and the "attributes" that they read.

    The target of an operator is its name in torch.ops. Among arguments, {"node": name} stands for a result.
    """
    nodes, attributes = [], {}
    for node in module.graph.nodes:
        target: Any = _OPERATORS.get(node.target, node.target)
        if isinstance(target, HigherOrderOperator):
            target = f"higher_order.{target.__name__}"
        elif isinstance(target, OpOverload | OpOverloadPacket):
            target = str(target)
        elif node.op == "get_attr":
            value = operator.attrgetter(target)(module)
            attributes[target] = store_graph(value) if isinstance(value, fx.GraphModule) else value
        kwargs = {key: _stored(value) for key, value in node.kwargs.items()}
        nodes.append((node.name, node.op, target, _stored(node.args), kwargs))
    return {"nodes": nodes, "attributes": attributes}


def load_graph(stored: dict[str, Any]) -> fx.GraphModule:
    """The inverse of store_graph(). The result calls kern's operators by their shortcuts."""
    graph, made = fx.Graph(), dict[str, fx.Node]()
    for name, kind, target, args, kwargs in stored["nodes"]:
        if kind == "call_function" and isinstance(target, str):
            target = operator.attrgetter(target)(torch.ops)
        keywords = {key: _loaded(value, made) for key, value in kwargs.items()}
        made[name] = graph.create_node(
            kind, SHORTCUTS.get(target, target), _loaded(args, made), keywords, name
        )
    for node in graph.find_nodes(op="call_function", target=SHORTCUTS[CONV]):
        if _can_overwrite_residual(node):
            node.target = conv_over_residual
    attributes = {
        name: load_graph(value) if isinstance(value, dict) else value
        for name, value in stored["attributes"].items()
    }
    return fx.GraphModule(attributes, graph)


def _can_overwrite_residual(conv: fx.Node) -> bool:
    """Whether a convolution is the last to read its residual. To write there spares the cache a tensor."""
    x, _, _, residual, _, _, gives_codes, *_ = conv.args
    if not isinstance(residual, fx.Node) or residual is x or _OPERATORS.get(residual.target) is not CONV:
        return False
    # Only kern's operators are known to keep no view of their input.
    is_last = all(user.target in _OPERATORS and user <= conv for user in residual.users)
    return is_last and residual.args[6] == gives_codes


def _stored(argument: Any) -> Any:
    if isinstance(argument, fx.Node):
        return {"node": argument.name}
    if isinstance(argument, tuple | list):
        return (tuple if isinstance(argument, tuple) else list)(map(_stored, argument))
    return argument


def _loaded(argument: Any, made: dict[str, fx.Node]) -> Any:
    if isinstance(argument, dict):
        return made[argument["node"]]
    if isinstance(argument, tuple | list):
        return type(argument)(_loaded(each, made) for each in argument)
    return argument
