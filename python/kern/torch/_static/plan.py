"""Which nodes of a graph kern runs, what each layer fuses, and which results are held as codes.

A result is held as codes only if all that read it take codes. Otherwise its layer gives floats, so what stays
in float never sees a value that was rounded for another reader. Nor does a reader get codes whose range was
chosen for values that it does not read.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from kern.torch._linear_ops import FLOAT_TYPES
from kern.torch._static.nodes import (
    arguments_of,
    aten,
    example_of,
    first_input,
    only_reader_of,
    readers_of,
    sources_of,
)
from kern.torch._weight_form import MOST_INT8_INPUTS, can_hold

TRANSPOSED = {aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.conv_transpose3d.input}
CONVS = {form for op in (aten.conv1d, aten.conv2d, aten.conv3d) for form in (op.default, op.padding)}
LAYERS = {aten.linear.default, *CONVS, *TRANSPOSED}

# Each pooling operator, with the number of its axes.
MAX_POOLS, AVERAGE_POOLS, ADAPTIVE_POOLS = (
    {getattr(aten, f"{name}{axes}d").default: axes for axes in (1, 2, 3)}
    for name in ("max_pool", "avg_pool", "adaptive_avg_pool")
)

_PLAIN_ACTIVATIONS: dict[object, str] = {aten.relu.default: "relu", aten.silu.default: "silu"}

# These only move or repeat the elements of their first argument, so PyTorch can run them on codes.
# Slicing is not among them, since a part of a tensor may have a far narrower range than the whole.
_MOVES = {
    *(aten.reshape.default, aten.flatten.using_ints, aten.unflatten.int, aten.unsqueeze.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.permute.default, aten.transpose.int),
    *(aten.contiguous.default, aten.clone.default),
    *(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec),
    aten.pixel_shuffle.default,
}


@dataclass
class Layer:
    """A convolution or a linear layer, and the nodes after it that the same call computes.

    Attributes:
        addition, residual: The node that adds, and its other operand.
        last: The node whose result the call gives.
        bounds: Of a clamp in `last`. Only a layer that gives codes fuses it.
    """

    node: fx.Node
    last: fx.Node
    norm: fx.Node | None = None
    addition: fx.Node | None = None
    residual: fx.Node | None = None
    activation: str = "none"
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        layers: By their convolution or linear node.
        in_codes: The nodes whose results are held as codes.
        averages: The average pools that take codes.
        moves: The nodes whose results are codes of their inputs, with those inputs. They share qparams.
    """

    layers: dict[fx.Node, Layer]
    in_codes: set[fx.Node]
    averages: set[fx.Node]
    moves: dict[fx.Node, list[fx.Node]]


def why_left(node: fx.Node) -> str | None:
    """The reason that kern cannot run a node of LAYERS, or None."""
    arguments = arguments_of(node)
    x, weight, bias = (arguments.pop(name) for name in ("input", "weight", "bias"))
    if any(sources_of(tensor) is None for tensor in (weight, bias) if tensor is not None):
        return "its weights are computed from the model's input"
    x, weight = example_of(x), example_of(weight)
    if weight.dtype not in FLOAT_TYPES or weight.layout != torch.strided or weight.ndim < 2:
        return "its weights are not a dense matrix of float32, float16 or bfloat16"
    if node.target is not aten.linear.default and x.ndim != weight.ndim:
        return "its input has no dimension for the batch"
    if not _are_literals(arguments):
        return "its padding depends on the size of its input"
    groups = arguments.get("groups", 1)
    outputs = weight.shape[1] * groups if node.target in TRANSPOSED else weight.shape[0]
    if not can_hold(weight.numel() // max(outputs, 1), outputs, torch.int8):
        return f"a layer needs inputs and outputs, and with int8 at most {MOST_INT8_INPUTS} inputs"
    return None


def make_plan(graph: fx.Graph, is_chosen: Callable[[fx.Node], bool]) -> Plan:
    """`is_chosen` is asked about each node of LAYERS, and may accept only what why_left() does."""
    layers: dict[fx.Node, Layer] = {}
    additions: dict[fx.Node, Layer] = {}
    for node in graph.nodes:
        if node.target in LAYERS and is_chosen(node):
            layer = layers[node] = _fused(node, additions)
            if layer.addition is not None:
                additions[layer.addition] = layer

    # From the outputs backwards: which results have only readers that could take codes.
    could_be_codes: set[fx.Node] = set()

    def takes_codes(reader: fx.Node, value: fx.Node) -> bool:
        if reader in additions:
            return additions[reader].residual is value
        if reader in layers or _is_average(reader):
            return True
        return reader in could_be_codes and value in _moved_inputs(reader, layers)

    # For each move, the last cat that its codes reach. They get that cat's range, which may be far wider than
    # their own, so a result can be codes only if all its readers lead to the same cat, or none to any.
    last_cats: dict[fx.Node, fx.Node | None] = {}
    for node in reversed(graph.nodes):
        cats = {last_cats.get(reader) for reader in readers_of(node)}
        if len(cats) <= 1 and all(takes_codes(reader, node) for reader in readers_of(node)):
            could_be_codes.add(node)
            if _moved_inputs(node, layers):
                own = node if node.target is aten.cat.default else None
                last_cats[node] = next(iter(cats), None) or own

    # From the inputs forwards: which of those kern makes, or are made of codes.
    plan = Plan(layers, {layer.last for layer in layers.values()} & could_be_codes, set(), {})
    for node in graph.nodes:
        if _is_average(node) and first_input(node) in plan.in_codes:
            plan.averages.add(node)
            plan.in_codes.update({node} & could_be_codes)
        elif node in could_be_codes and (inputs := _moved_inputs(node, layers)):
            if is_constant_pad(node) or not plan.in_codes.isdisjoint(inputs):  # a convolution fuses the pad
                plan.moves[node] = inputs
                plan.in_codes.add(node)
    return plan


# ---- What a layer fuses ----


def _fused(node: fx.Node, taken: dict[fx.Node, Layer]) -> Layer:
    layer = Layer(node, last=node)
    reader = only_reader_of(node)
    if reader is not None and _is_foldable_norm(reader, node):
        layer.norm = layer.last = reader
        reader = only_reader_of(reader)
    # The call waits for the residual, so that must not be computed from the sizes of the layer's result.
    is_size_read = any(len(each.users) > 1 for each in (node, layer.last))
    if reader is not None and reader not in taken and not is_size_read:
        if (residual := _residual_of(reader, layer.last)) is not None:
            layer.addition, layer.residual, layer.last = reader, residual, reader
            reader = only_reader_of(reader)
    if reader is not None:
        layer.activation, layer.bounds = _activation_of(reader), _bounds_of(reader)
        if layer.activation != "none" or layer.bounds is not None:
            layer.last = reader
    return layer


def _is_foldable_norm(norm: fx.Node, node: fx.Node) -> bool:
    if norm.target is not aten.batch_norm or (node.target is aten.linear.default and _ndim(node) != 2):
        return False
    statistics = [each for each in norm.all_input_nodes if each is not node]
    is_fixed = not arguments_of(norm)["training"] and all(sources_of(each) is not None for each in statistics)
    return is_fixed and first_input(norm) is node


def _residual_of(addition: fx.Node, result: fx.Node) -> fx.Node | None:
    if addition.target is not aten.add.Tensor or arguments_of(addition)["alpha"] != 1:
        return None
    others = [each for each in addition.all_input_nodes if each is not result]
    if len(others) != 1 or not isinstance(residual := example_of(others[0]), Tensor):
        return None
    # Sizes that were equal in the example stay equal: export has recorded that as a condition.
    own = example_of(result)
    is_alike = residual.dtype == own.dtype and _example_shape(residual) == _example_shape(own)
    return others[0] if is_alike and None not in _example_shape(own) else None


def _activation_of(node: fx.Node) -> str:
    if node.target is aten.gelu.default:
        return "gelu_tanh" if arguments_of(node)["approximate"] == "tanh" else "gelu"
    return _PLAIN_ACTIVATIONS.get(node.target, "none")


def _bounds_of(node: fx.Node) -> tuple[float, float] | None:
    if node.target is aten.relu6.default:
        return 0, 6
    if node.target not in (aten.hardtanh.default, aten.clamp.default) or len(node.all_input_nodes) > 1:
        return None
    _, low, high = arguments_of(node).values()
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    return bounds if bounds[0] < bounds[1] else None


# ---- What else takes codes ----


def _is_average(node: fx.Node) -> bool:
    if node.target is aten.mean.dim:
        arguments, ndim = arguments_of(node), _ndim(first_input(node))
        if not 3 <= ndim <= 5 or arguments["dtype"] is not None:
            return False
        return sorted(axis % ndim for axis in arguments["dim"] or ()) == list(range(2, ndim))
    axes = AVERAGE_POOLS.get(node.target) or ADAPTIVE_POOLS.get(node.target)
    return axes is not None and _is_plain_pool(node, axes) and not arguments_of(node).get("divisor_override")


def _is_plain_pool(node: fx.Node, axes: int) -> bool:
    return len(node.all_input_nodes) == 1 and _ndim(first_input(node)) == axes + 2


def _moved_inputs(node: fx.Node, layers: dict[fx.Node, Layer]) -> list[fx.Node]:
    """The inputs that every element of a node's result comes from, if it can run on codes."""
    if node.target is aten.cat.default:
        kinds = {(example_of(each).dtype, _ndim(each)) for each in first_input(node)}
        return list(first_input(node)) if len(kinds) == 1 else []
    if node.target in MAX_POOLS:
        is_move = _is_plain_pool(node, MAX_POOLS[node.target])
    elif is_constant_pad(node):
        is_move = _is_conv_padding(node, layers)
    else:
        is_move = node.target in _MOVES or node.target is aten.pad.default
    return [first_input(node)] if is_move else []


def is_constant_pad(node: fx.Node) -> bool:
    is_pad = node.target in (aten.pad.default, aten.constant_pad_nd.default)
    return is_pad and arguments_of(node).get("mode", "constant") == "constant"


def _is_conv_padding(node: fx.Node, layers: dict[fx.Node, Layer]) -> bool:
    """Whether a constant pad can become part of the padding of the convolutions that follow it."""
    arguments = arguments_of(node)
    widths = arguments["pad"]
    if len(node.all_input_nodes) > 1 or arguments["value"] or len(widths) > 2 * (_ndim(node) - 2):
        return False
    return all(width >= 0 for width in widths) and all(x in layers and x.target in CONVS for x in node.users)


def _ndim(node: fx.Node) -> int:
    return len(example_of(node).shape)


def _example_shape(x: Tensor) -> list[int | None]:
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in x.shape]


def _are_literals(arguments: dict[str, Any]) -> bool:
    nodes: list[fx.Node] = []
    fx.map_arg(arguments, nodes.append)
    return not nodes
