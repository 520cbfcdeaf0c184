"""Arrays that come from no other: kern's own memory, and random indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kern import _native
from kern._libraries import dtype_name
from kern._runtime import device_number
from kern._types import Array, Device, DType


def empty(
    shape: int | Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    huge_pages: bool = True,
    pinned_for: Device | None = None,
) -> NDArray[Any]:
    """An uninitialized NumPy array that starts on a cache line. torch.from_numpy() shares it.

    Args:
        huge_pages: Whether an array of 2 MiB or more asks Linux for them. They spare a lookup in a table most
            of its TLB misses.
        pinned_for: A GPU, whose kernels can then reach the array where it lies. `huge_pages` has no effect.
    """
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    element = np.dtype(dtype)
    if element.kind not in "biufc":
        raise TypeError(f"dtype must be a type of numbers, not {element}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape must not be negative: {sizes}")
    size = max(math.prod(sizes) * element.itemsize, 1)  # NumPy needs an address for an empty array too
    if pinned_for is None:
        owner, address = _native.allocate(size, huge_pages)
    else:
        owner, address = _native.host_alloc(device_number(pinned_for), size)
    interface = {"version": 3, "shape": sizes, "typestr": element.str, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def zipf(
    exponent: float,
    count: int,
    dtype: DType = "int64",
    *,
    rows: int | None = None,
    seed: int = 0,
    first: int = 0,
    out: Array | None = None,
) -> Any:
    """Draws whole numbers k from 1 on, with a chance in proportion to k ** -exponent, which must be above 1.

    The result is a NumPy array, unless `out` is of another kind or on a GPU. Every device draws the same.

    Args:
        rows: Gives each k as the index (k - 1) % rows. A `dtype` of int32 needs it.
        first: The number of the first value in the seed's sequence, so that a call can continue another.
    """
    if out is None:
        out = np.empty(count, dtype_name(cast(Hashable, dtype)))
    return _native.zipf(out, exponent, count, dtype, seed, first, rows)
