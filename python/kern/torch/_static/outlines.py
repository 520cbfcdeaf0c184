"""Outlines: nested arguments or results with their tensors taken out, as plain data that can be pickled.

An outline is one of these tuples:

    ("tensor", dtype, dimensions)
    ("size",)                                    a number that the graph computes from its inputs' sizes
    ("constant", value)
    ("container", type, context, outlines)       as in torch.utils._pytree
    ("dataclass", type, field names, outlines)
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import SUPPORTED_NODES, _get_node_type

Outline = tuple[Any, ...]

_DICTS = dict, OrderedDict


def is_constant(value: object) -> bool:
    return value is None or isinstance(value, (int, float, str, Enum, torch.dtype, torch.device))


def outline_of(value: Any, leaves: list[Any], name: str) -> Outline:
    """Appends the tensors and sizes in `value` to `leaves`. `name` is for an error's message."""
    if isinstance(value, Tensor):
        leaves.append(value)
        return "tensor", value.dtype, value.ndim
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        leaves.append(value)
        return ("size",)
    if is_constant(value):
        return "constant", value
    kind = _get_node_type(value)
    if kind in SUPPORTED_NODES:
        children, context = SUPPORTED_NODES[kind].flatten_fn(value)
        return "container", kind, context, [outline_of(child, leaves, name) for child in children]
    if dataclasses.is_dataclass(value) and all(field.init for field in dataclasses.fields(value)):
        names = [field.name for field in dataclasses.fields(value)]
        return "dataclass", kind, names, [outline_of(getattr(value, each), leaves, name) for each in names]
    raise TypeError(
        f"{name} holds a value of type {type(value).__name__}, but a calibrated model takes and gives only "
        "tensors, numbers, strings and None, and tuples, lists, dicts and dataclasses of them"
    )


def filled(outline: Outline, leaves: Iterator[Any]) -> Any:
    """The inverse of outline_of()."""
    if outline[0] == "constant":
        return outline[1]
    if outline[0] in ("tensor", "size"):
        return next(leaves)
    tag, kind, context, outlines = outline
    children = [filled(child, leaves) for child in outlines]
    if tag == "dataclass":
        return kind(**dict(zip(context, children, strict=True)))
    return SUPPORTED_NODES[kind].unflatten_fn(children, context)


def in_order_of(outline: Outline, value: Any) -> Any:
    """`value`, with the keys of each of its dicts in the order that they have in `outline`."""
    if outline[0] != "container" or _get_node_type(value) is not outline[1]:
        return value
    _, kind, keys, outlines = outline
    if kind in _DICTS and value.keys() == set(keys):
        value = kind((key, value[key]) for key in keys)
    children, context = SUPPORTED_NODES[kind].flatten_fn(value)
    if len(children) != len(outlines):
        return value
    return SUPPORTED_NODES[kind].unflatten_fn(list(map(in_order_of, outlines, children)), context)


def with_keys_reversed(outline: Outline) -> Outline:
    if outline[0] != "container":
        return outline
    tag, kind, context, outlines = outline
    children = list(map(with_keys_reversed, outlines))
    return (tag, kind, context[::-1], children[::-1]) if kind in _DICTS else (tag, kind, context, children)


def described(outline: Outline) -> str:
    if outline[0] == "constant":
        return repr(outline[1])
    if outline[0] == "tensor":
        return f"a {outline[1]} tensor of {outline[2]} dimensions"
    if outline[0] == "size":
        return "a symbolic size"
    keys = f" {outline[2]}" if isinstance(outline[2], list) else ""
    return f"a {outline[1].__name__}{keys} of ({', '.join(map(described, outline[3]))})"
