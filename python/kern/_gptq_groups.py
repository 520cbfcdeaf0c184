"""Fits the groups of a GPTQ layer to those that kern has, without changing a weight."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from kern import _native
from kern._errors import wrong_type
from kern._libraries import is_on_host, require_unmasked

_MOST_GROUP_SIZE = 256


def import_gptq(
    qweight: Any, scales: Any, qzeros: Any, g_idx: Any, bits: int, group_size: int, checkpoint_format: str
) -> object:
    """Returns a handle. Groups that are too long for kern become several with the same scales."""
    bits, group_size = operator.index(bits), operator.index(group_size)
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, not {bits}")
    if group_size != -1 and (group_size <= 0 or group_size % 32):
        raise ValueError(f"group_size must be -1 or a positive multiple of 32, not {group_size}")
    inputs = _length("qweight", qweight) * 32 // bits if g_idx is None else _length("g_idx", g_idx)
    if group_size == -1:
        group_size = _MOST_GROUP_SIZE * max(1, math.ceil(inputs / _MOST_GROUP_SIZE))
    size = max(n for n in range(32, _MOST_GROUP_SIZE + 1, 32) if group_size % n == 0)
    if size < group_size:
        groups, sources = math.ceil(inputs / group_size), [k // group_size for k in range(0, inputs, size)]
        scales = _repeated("scales", scales, groups, sources)
        qzeros = None if qzeros is None else _repeated("qzeros", qzeros, groups, sources)
    input_groups = None if g_idx is None else _input_groups(g_idx, group_size, size)
    return _native.weights_from_gptq(
        qweight, scales, qzeros, input_groups, inputs, bits, size, checkpoint_format
    )


def _length(name: str, array: Any) -> int:
    require_unmasked(name, array)
    if not hasattr(array, "__dlpack__") or not getattr(array, "ndim", 0):
        raise wrong_type(name, array, "an array")
    return len(array)


def _repeated(name: str, array: Any, groups: int, sources: list[int]) -> Any:
    if _length(name, array) != groups:
        raise ValueError(f"{name} must have {groups} rows, not {len(array)}")
    return array[sources]


def _input_groups(g_idx: Any, group_size: int, size: int) -> Any:
    """Each input's group of `size`, or None if the inputs are in order."""
    if not is_on_host(g_idx):
        raise ValueError("g_idx must be in host memory")
    given = np.asarray(g_idx)
    if given.ndim != 1 or given.dtype.kind not in "iu":
        raise TypeError(f"g_idx must be a vector of integers, not {given.shape} of {given.dtype}")
    places, order = np.arange(len(given)), np.argsort(given, kind="stable")
    if not np.array_equal(given[order], places // group_size):
        raise ValueError(
            f"g_idx must give {group_size} inputs to each group from 0 on, and the rest to the last"
        )
    if np.array_equal(order, places):
        return None
    groups = np.empty(len(given), np.int32)
    groups[order] = places // size
    return groups
