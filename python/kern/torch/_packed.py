"""The packed copy of a layer's weights, which lives as long as their memory and follows their changes."""

from __future__ import annotations

import weakref

from torch import Tensor, UntypedStorage

from kern._matrix import PackedWeights

# Keyed by storage and then address, since a compiled graph may pass an alias, and layers may share a storage.
_COPIES: weakref.WeakKeyDictionary[UntypedStorage, dict[int, tuple[object, PackedWeights]]]
_COPIES = weakref.WeakKeyDictionary()


def packed(weight: Tensor, scale: Tensor | None) -> PackedWeights:
    if weight.is_inference() or (scale is not None and scale.is_inference()):
        return PackedWeights(weight, scale)
    stamp = _stamp(weight), None if scale is None else _stamp(scale)
    copies = _COPIES.setdefault(weight.untyped_storage(), {})
    copy = copies.get(weight.data_ptr())
    if copy is None or copy[0] != stamp:
        copy = copies[weight.data_ptr()] = stamp, PackedWeights(weight, scale)
    return copy[1]


def _stamp(x: Tensor) -> object:
    """A value that differs after any write to `x` that autograd would notice."""
    return weakref.ref(x.untyped_storage()), x.data_ptr(), x._version, x.shape, x.stride(), x.dtype
