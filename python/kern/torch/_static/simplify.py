"""Rewrites of an exported graph that keep its results, and leave the plan fewer patterns to know."""

from __future__ import annotations

import torch
from torch import fx
from torch._ops import OpOverload

from kern.torch._static.nodes import arguments_of, aten, example_of, first_input, only_reader_of, readers_of

_DROPOUTS = {
    getattr(aten, name + suffix).default
    for name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
    for suffix in ("", "_")
}
_ACTIVATIONS = "relu", "relu6", "hardtanh", "silu", "gelu", "hardswish", "hardsigmoid", "leaky_relu"
_OUT_OF_PLACE = {getattr(aten, name + "_").default: getattr(aten, name).default for name in _ACTIVATIONS} | {
    aten.add_.Tensor: aten.add.Tensor,
    aten.mul_.Tensor: aten.mul.Tensor,
}
# These never return a view of an argument. Schemas cannot be trusted to say that of others.
_FRESH = {
    *(target.overloadpacket for target in _OUT_OF_PLACE.values()),
    *(
        getattr(aten, f"{name}{axes}d")
        for name in ("conv", "conv_transpose", "max_pool")
        for axes in (1, 2, 3)
    ),
    *(aten.linear, aten.batch_norm, aten.group_norm, aten.layer_norm, aten.cat),
}
_RESHAPES = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}
_MAX_POOLS = aten.max_pool1d.default, aten.max_pool2d.default, aten.max_pool3d.default


def alias_dropouts(root: fx.GraphModule) -> None:
    """An idle dropout returns its very input, so a write to either changes both. Functionalization would
    make a copy of it, and keeps an alias."""
    for module in root.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                if node.target in _DROPOUTS and not all(arguments_of(node)[name] for name in ("train", "p")):
                    node.target, node.args, node.kwargs = aten.alias.default, (first_input(node),), {}
            module.recompile()


def remove_simple_writes(graph: fx.Graph) -> bool:
    """Replaces the writes that no other node can see, and says whether those were all.

    This spares most models PyTorch's functionalization, which takes as long as exporting them.
    """
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is aten.alias.default:
            node.replace_all_uses_with(first_input(node))
            graph.erase_node(node)
        elif node.target in _OUT_OF_PLACE and _overwrites_a_temporary(node):
            node.target = _OUT_OF_PLACE[node.target]
    root = graph.owning_module
    inner = [module.graph for module in root.modules() if isinstance(module, fx.GraphModule)] if root else []
    targets = [node.target for each in (graph, *inner) for node in each.nodes]
    return not any(isinstance(target, OpOverload) and target._schema.is_mutable for target in targets)


def _overwrites_a_temporary(node: fx.Node) -> bool:
    written = first_input(node)
    types = {getattr(example_of(each), "dtype", None) for each in node.all_input_nodes}
    is_fresh = getattr(written.target, "overloadpacket", None) in _FRESH
    return is_fresh and readers_of(written) == [node] and len(types) == 1


def simplify(graph: fx.Graph) -> None:
    """For a graph that writes to none of its own results."""
    for node in list(graph.nodes):
        if node.target in _RESHAPES:  # a view would fail on a result that now has its channels last
            node.target = _RESHAPES[node.target]
        elif node.target is aten._native_batch_norm_legit_no_training.default:
            _restore_batch_norm(node)
        elif node.target is aten.relu.default:
            _move_before_max_pool(node)
    for node in graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        # prepare_pt2e() folds this overload into a layer even if the layer's weights or result have other
        # users. It passes over the operator without an overload, and the plan folds that where it is right.
        node.target = aten.batch_norm
    graph.eliminate_dead_code()


def _restore_batch_norm(node: fx.Node) -> None:
    """Undoes what functionalization makes of a batch norm in eval()."""
    if any(user.args[1] != 0 for user in node.users if user.users):
        return
    *tensors, momentum, eps = node.args
    node.target, node.args = aten.batch_norm.default, (*tensors, False, momentum, eps, False)
    node.meta["val"] = example_of(node)[0]
    for user in list(node.users):
        user.replace_all_uses_with(node)
        node.graph.erase_node(user)


def _move_before_max_pool(relu: fx.Node) -> None:
    """ReLU and max pooling commute, and a layer can only fuse a ReLU that comes first."""
    pool = first_input(relu)
    if pool.target in _MAX_POOLS and only_reader_of(pool) is relu:
        x = first_input(pool)
        if only_reader_of(x) is pool and isinstance(example_of(x), torch.Tensor):
            relu.replace_all_uses_with(pool)
            pool.prepend(relu)
            relu.args, relu.meta["val"] = (x,), example_of(x)
            pool.replace_input_with(x, relu)
