"""Rewrites the graph that convert_pt2e() made into one that calls kern's operators on codes."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload

from kern.torch._static import ops
from kern.torch._static.nodes import arguments_of, aten, example_of, first_input
from kern.torch._static.plan import (
    ADAPTIVE_POOLS,
    AVERAGE_POOLS,
    MAX_POOLS,
    TRANSPOSED,
    Layer,
    Plan,
    is_constant_pad,
)
from kern.torch._static.weights import Weights

_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"

# What these give depends on the strides of their input.
_STRIDE_READERS = {
    *(aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default),
    *(aten.sym_stride.int, aten.view.dtype, aten.view_as_complex.default),
}
# The operators of other libraries may rely on strides too.
_KNOWN_LIBRARIES = "aten", "kern", "quantized_decomposed"


def lower(
    module: fx.GraphModule, plan: Plan, weights: Mapping[fx.Node, Weights], names: Mapping[fx.Node, str]
) -> fx.GraphModule:
    """`weights` and `names` have an entry for each of the plan's layers."""
    return _Lowering(module, plan, weights, names).run()


class _Lowering:
    """Copies the old graph node by node. The plan's nodes are those of the graph before torchao copied it, so
    they are matched by name.

    Each old node has a new one with the same shape, which holds codes in the place of a quantize or a
    dequantize node. kern's operators take and give their channels last, so a permutation goes on each side of
    them. Those that meet cancel.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        plan: Plan,
        weights: Mapping[fx.Node, Weights],
        names: Mapping[fx.Node, str],
    ) -> None:
        self.module, self.weights, self.names = module, weights, names
        self.old: dict[str, fx.Node] = {node.name: node for node in module.graph.nodes}
        self.in_codes = {node.name for node in plan.in_codes}
        self.pools_and_moves = {node.name for node in (*plan.averages, *plan.moves)}
        # A layer's call takes the place of its addition, if it has one, since it needs the residual.
        self.layers = {(layer.addition or layer.node).name: layer for layer in plan.layers.values()}
        self.fused = {node.name for layer in plan.layers.values() for node in self._fused_nodes(layer)}
        # Export drops a contiguous() that had nothing to do, so such a graph needs the example's layouts.
        self.keeps_strides = any(_may_read_strides(node.target) for node in module.graph.nodes)
        self.graph = fx.Graph()
        self.new: dict[fx.Node, fx.Node] = {}
        self.channels_last: dict[fx.Node, fx.Node] = {}  # of new nodes
        self.attributes: dict[str, object] = {}
        self.attribute_nodes: dict[int, fx.Node] = {}

    def run(self) -> fx.GraphModule:
        for node in self.module.graph.nodes:
            if node.name in self.layers:
                self._lower_layer(self.layers[node.name])
            elif node.name not in self.fused:
                self.new[node] = self._lower(node)
        self.graph.eliminate_dead_code()
        for node in self.graph.find_nodes(op="get_attr"):
            if not node.users:
                self.graph.erase_node(node)
        held = {name: x.detach() if isinstance(x, Tensor) else x for name, x in self.attributes.items()}
        return fx.GraphModule(held, self.graph)

    def _fused_nodes(self, layer: Layer) -> list[fx.Node]:
        last = layer.last if layer.bounds is None or layer.last.name in self.in_codes else None
        return [node for node in (layer.node, layer.norm, layer.addition, last) if node is not None]

    def _lower(self, node: fx.Node) -> fx.Node:
        if node.op == "get_attr":
            name = str(node.target)
            return self._attribute(name.removeprefix("model."), operator.attrgetter(name)(self.module))
        if node.op == "placeholder" and self.keeps_strides:
            return self._call(aten.contiguous.default, self.graph.node_copy(node))
        if node.op == "output":
            return self.graph.create_node("output", "output", (tuple(map(self._result, first_input(node))),))
        if str(node.target) == _DEQUANTIZE:
            return self.new[first_input(node)]
        if str(node.target) == _QUANTIZE:
            return self._lower_quantize(node)
        if node.name in self.pools_and_moves:
            if node.target in MAX_POOLS:
                return self._lower_max_pool(node)
            if node.target in (*AVERAGE_POOLS, *ADAPTIVE_POOLS, aten.mean.dim):
                return self._lower_average(node)
            if node.target is aten.cat.default:
                return self._lower_cat(node)
        return self.graph.node_copy(node, self.new.__getitem__)

    def _result(self, node: fx.Node) -> fx.Node:
        """Callers may use view() on a result, as they could on the float model's."""
        source = self.new[node]
        return self._call(aten.contiguous.default, source) if isinstance(example_of(node), Tensor) else source

    def _lower_quantize(self, node: fx.Node) -> fx.Node:
        x = first_input(node)
        if x.name in self.in_codes:
            return self.new[x]
        qparams = self._qparams("quantize", **_qparams_of(node, "output_"))
        readers = [reader for dequantize in node.users for reader in dequantize.users]
        if all(reader.target is aten.linear.default for reader in readers) or example_of(x).ndim < 3:
            return self._call(ops.QUANTIZE, self.new[x], qparams)
        ndim = example_of(x).ndim
        return self._from_last(self._call(ops.QUANTIZE, self._to_last(x, ndim), qparams), ndim)

    # ---- Layers ----

    def _lower_layer(self, layer: Layer) -> None:
        node, weights, name = self.old[layer.node.name], self.weights[layer.node], self.names[layer.node]
        x, ndim = first_input(node), example_of(node).ndim
        is_linear, gives_codes = node.target is aten.linear.default, layer.last.name in self.in_codes
        fused = [self.old[each.name] for each in self._fused_nodes(layer)]

        fields, residual = _qparams_of(x), None
        if layer.addition is not None:
            (residual,) = (
                each for each in self.old[layer.addition.name].all_input_nodes if each not in fused
            )
            if str(residual.target) == _DEQUANTIZE:
                fields |= _qparams_of(residual, "residual_")
        if gives_codes:
            fields |= _output_qparams(fused[-1], layer.bounds)

        def operand(old: fx.Node) -> fx.Node:
            return self.new[old] if is_linear else self._to_last(old, ndim)

        x, window = (x, ()) if is_linear else self._window(node, tuple(weights.error.shape[2:]))
        result = self._call(
            ops.LINEAR if is_linear else ops.CONV,
            operand(x),
            self._attribute(name, weights.packed, "packed_weight"),
            self._attribute(name, weights.bias, "folded_bias"),
            None if residual is None else operand(residual),
            self._qparams(name, **fields),
            layer.activation,
            gives_codes,
            len(weights.bias),
            *window,
        )
        result = result if is_linear else self._from_last(result, ndim)
        result = result if gives_codes else self._as_in_float_model(result, fused[-1])
        self.new |= dict.fromkeys(fused, result)

    def _window(self, node: fx.Node, kernel_size: tuple[int, ...]) -> tuple[fx.Node, tuple[object, ...]]:
        """A convolution's input without any padding that was added to it, and static_conv()'s geometry."""
        arguments, axes = arguments_of(node), len(kernel_size)
        stride, dilation = (_per_axis(arguments[name], axes) for name in ("stride", "dilation"))
        if arguments["padding"] == "same":
            totals = [(taps - 1) * step for taps, step in zip(kernel_size, dilation, strict=True)]
            before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
        else:
            before = list(_per_axis(0 if arguments["padding"] == "valid" else arguments["padding"], axes))
            after = before.copy()
        x = first_input(node)
        source = first_input(first_input(x))  # before the dequantize and the quantize node
        if source.name in self.pools_and_moves and is_constant_pad(source):
            x, widths = first_input(source), arguments_of(source)["pad"]
            for i in range(len(widths) // 2):  # which start at the last axis
                before[-1 - i] += widths[2 * i]
                after[-1 - i] += widths[2 * i + 1]
        transposition = node.target in TRANSPOSED, _per_axis(arguments.get("output_padding", 0), axes)
        return x, (kernel_size, stride, (*before,), (*after,), dilation, *transposition, arguments["groups"])

    # ---- Pooling and concatenating ----

    def _lower_max_pool(self, node: fx.Node) -> fx.Node:
        arguments, axes = arguments_of(node), MAX_POOLS[node.target]
        window = (
            *_pool_window(arguments, axes),
            _per_axis(arguments["dilation"], axes),
            arguments["ceil_mode"],
        )
        x = self._to_last(first_input(node), axes + 2)
        return self._from_last(self._call(ops.MAX_POOL, x, *window), axes + 2)

    def _lower_average(self, node: fx.Node) -> fx.Node:
        arguments, x, gives_codes = arguments_of(node), first_input(node), node.name in self.in_codes
        ndim = example_of(first_input(first_input(x))).ndim
        qparams = self._qparams("pool", **_qparams_of(x), **(_output_qparams(node) if gives_codes else {}))
        common = self._to_last(x, ndim), qparams, gives_codes
        if node.target in AVERAGE_POOLS:
            flags = arguments["ceil_mode"], arguments["count_include_pad"]
            result = self._call(ops.AVERAGE_POOL, *common, *_pool_window(arguments, ndim - 2), *flags)
        else:
            size = _per_axis(arguments.get("output_size", 1), ndim - 2)
            result = self._call(ops.ADAPTIVE_AVERAGE_POOL, *common, size)
        if arguments.get("keepdim", True):
            result = self._from_last(result, ndim)
        else:
            result = self._call(aten.flatten.using_ints, result, 1)
        return result if gives_codes else self._as_in_float_model(result, node)

    def _lower_cat(self, node: fx.Node) -> fx.Node:
        ndim, parts = example_of(node).ndim, first_input(node)
        if not any(self.new[part] in self.channels_last for part in parts):
            return self.graph.node_copy(node, self.new.__getitem__)
        axis = _to_last_order(ndim).index(arguments_of(node)["dim"] % ndim)
        joined = self._call(aten.cat.default, [self._to_last(part, ndim) for part in parts], axis)
        return self._from_last(joined, ndim)

    # ---- New nodes ----

    def _call(self, target: Any, *args: Any) -> fx.Node:
        return self.graph.call_function(target, args)

    def _to_last(self, old: fx.Node, ndim: int) -> fx.Node:
        new = self.new[old]
        return self.channels_last.get(new) or self._call(aten.permute.default, new, _to_last_order(ndim))

    def _from_last(self, new: fx.Node, ndim: int) -> fx.Node:
        result = self._call(aten.permute.default, new, [0, ndim - 1, *range(1, ndim - 1)])
        self.channels_last[result] = new
        return result

    def _as_in_float_model(self, floats: fx.Node, old: fx.Node) -> fx.Node:
        if (dtype := example_of(old).dtype) != torch.float32:
            floats = self._call(aten.to.dtype, floats, dtype)
        if not self.keeps_strides:
            return floats
        order = _order_in_memory(example_of(old))
        dense = self._call(aten.contiguous.default, self._call(aten.permute.default, floats, order))
        return self._call(aten.permute.default, dense, [order.index(axis) for axis in range(len(order))])

    def _qparams(self, owner: str, **fields: Any) -> fx.Node:
        entries = torch.tensor(ops.QParams(**fields), dtype=torch.float32, device="cpu")
        return self._attribute(owner, entries, "qparams")

    def _attribute(self, owner: str, value: object, suffix: str = "") -> fx.Node:
        """Names have no dots, since each level of modules would add to the time of a call."""
        if id(value) not in self.attribute_nodes:
            stem, name, count = re.sub(r"\W", "_", owner), "", 0
            while not name or name in self.attributes or hasattr(self.module, name):
                parts = "layer" if stem[:1].isdigit() else "", stem, str(count or ""), suffix
                name, count = "_".join(filter(None, parts)), count + 1
            self.attributes[name] = value
            self.attribute_nodes[id(value)] = self.graph.get_attr(name)
        return self.attribute_nodes[id(value)]


def _qparams_of(node: fx.Node, prefix: str = "") -> dict[str, Any]:
    """The fields of QParams that a quantize or a dequantize node gives."""
    return {f"{prefix}scale": node.args[1], f"{prefix}zero_point": node.args[2]}


def _output_qparams(node: fx.Node, bounds: tuple[float, float] | None = None) -> dict[str, Any]:
    """Of a node whose result is codes. A clamp to `bounds` becomes a narrower range of codes."""
    fields = _qparams_of(next(user for user in node.users if str(user.target) == _QUANTIZE), "output_")
    if bounds is None:
        return fields
    scale, zero_point = fields.values()
    low, high = (round(min(max(bound / scale + zero_point, 0), 255)) for bound in bounds)
    low = min(low, 254)  # a range holds at least two codes
    return fields | {"lowest_code": low, "highest_code": max(high, low + 1)}


def _may_read_strides(target: object) -> bool:
    is_foreign = isinstance(target, OpOverload) and target.namespace not in _KNOWN_LIBRARIES
    return is_foreign or target in _STRIDE_READERS or isinstance(target, HigherOrderOperator)


def _order_in_memory(example: Tensor) -> list[int]:
    """A fake tensor's axes, from the longest stride to the shortest."""
    strides = [each.node.hint if isinstance(each, torch.SymInt) else each for each in example.stride()]
    axes = list(range(example.ndim))
    return axes if None in strides else sorted(axes, key=strides.__getitem__, reverse=True)


def _to_last_order(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def _per_axis(value: Any, axes: int) -> tuple[int, ...]:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * axes if len(values) == 1 else values


def _pool_window(arguments: Mapping[str, Any], axes: int) -> tuple[tuple[int, ...], ...]:
    kernel_size, stride = arguments["kernel_size"], arguments["stride"] or arguments["kernel_size"]
    return tuple(_per_axis(value, axes) for value in (kernel_size, stride, arguments["padding"]))
