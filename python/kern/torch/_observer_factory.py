"""Lets the PT2E flow make observers from its QuantizationSpecs, and take them for its own."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterable
from typing import Any

import torch

# The modules that hold each flow's ObserverBase: torchao's, and that of the older flow within PyTorch.
_FLOWS = "torchao.quantization.pt2e.observer", "torch.ao.quantization.observer"
_SCHEMES = {
    torch.per_tensor_affine: ("affine", False),
    torch.per_tensor_symmetric: ("symmetric", False),
    torch.per_channel_affine: ("affine", True),
    torch.per_channel_symmetric: ("symmetric", True),
}


class Factory(functools.partial[Any]):
    """What Observer.with_args() gives. It takes a QuantizationSpec's fields beside the observer's options."""

    __name__ = "PerTensorOrPerChannelObserver"  # torchao drops `ch_axis` unless the name has "PerChannel"

    def with_args(self, **options: Any) -> Factory:
        return Factory(self.func, **self.keywords | options)

    def __call__(self, /, *args: Any, **more: Any) -> Any:
        options = self.keywords | more
        is_from_spec = "is_dynamic" in options  # which every QuantizationSpec gives
        observer = self.func(*args, **_in_own_terms(options))
        if is_from_spec:
            observer._flows = tuple(flow for flow in _FLOWS if flow in sys.modules)
            pose_as_observer(type(observer), observer._flows)
        return observer


def pose_as_observer(cls: type, flows: Iterable[str]) -> None:
    """A flow converts only instances of its ObserverBase, and passes over other modules in silence."""
    for flow in flows:
        importlib.import_module(flow).ObserverBase.register(cls)


def _in_own_terms(options: dict[str, Any]) -> dict[str, Any]:
    if options.pop("is_dynamic", False):
        raise NotImplementedError(
            "is_dynamic leaves nothing to observe: give that QuantizationSpec a PlaceholderObserver"
        )
    low, high = options.pop("quant_min", None), options.pop("quant_max", None)
    if (low is None) != (high is None):
        raise ValueError("quant_min and quant_max must be given together")
    if low is not None:
        options["code_range"] = low, high
    qscheme, axis = options.pop("qscheme", None), options.pop("ch_axis", None)
    if axis is not None:
        options["channel_axis"] = axis
    if qscheme is None:
        return options
    if qscheme not in _SCHEMES:
        raise NotImplementedError(f"kern's observers do not have the qscheme {qscheme}")
    options["scheme"], is_per_channel = _SCHEMES[qscheme]
    if not is_per_channel:
        options["channel_axis"] = None
    elif options.get("channel_axis") is None:
        raise ValueError(
            f"{qscheme} needs a ch_axis. torchao passes one on only if the QuantizationSpec names "
            "Observer.with_args(), and not the class itself"
        )
    return options
