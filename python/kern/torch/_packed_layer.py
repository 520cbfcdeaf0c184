"""What QuantizedLinear and QuantizedConv share: one buffer of packed weights, which stands for `weight`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern.torch import _memory
from kern.torch._library import is_traced
from kern.torch._linear_ops import FLOAT_TYPES
from kern.torch._read_only import read_only_in_graph, refuse_write
from kern.torch._state import Report, Versioned, is_tripwire, tripwire
from kern.torch._weight_form import WeightForm

# Each layer's `weight`, beside the buffer that it reads. Here no copy, pickle or script of a layer takes it.
_WEIGHTS: WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor]] = WeakKeyDictionary()


class PackedLayer(Versioned):
    """A layer with the buffers `packed_weight` and `bias`. A subclass registers them."""

    if TYPE_CHECKING:  # TorchScript cannot read annotations that are strings
        packed_weight: Tensor
        bias: Tensor | None
        _float_type: torch.dtype  # the model's, which Module.half() and its like change

    def _layout(self) -> tuple[int, int, str]:
        """The outputs and the inputs of `packed_weight`, and the name of its WeightForm."""
        raise NotImplementedError

    def _expanded(self) -> Tensor:
        """The values of `weight`, by operations that any graph can record."""
        raise NotImplementedError

    def _read_only(self, dtype: torch.dtype) -> Tensor:
        """The values of `weight`, as a ReadOnlyTensor that does not keep the layer alive."""
        raise NotImplementedError

    def _convert_state(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Turns a float layer's or an earlier version's state into today's. It raises if that is unfit."""
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:
        """The weights in the model's float type. They are expanded only when their values are read."""
        # TorchScript skips only what its own test guards, and nothing may be joined to that test.
        if not is_scripting():
            if not torch.compiler.is_compiling():
                return self._read_only_weight()
        return read_only_in_graph(self._expanded())

    def _read_only_weight(self) -> Tensor:
        packed: Any = self._buffers["packed_weight"]
        if is_traced(packed) and not (type(packed) is Tensor and packed.is_meta):
            return read_only_in_graph(self._expanded())
        known = _WEIGHTS.get(self)
        if known is None or known[0] is not packed:
            known = _WEIGHTS[self] = packed, self._read_only(self._float_type)
            known[1]._owner = ref(self)  # type: ignore[attr-defined]
        return known[1]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and (is_tripwire(value) or getattr(value, "_owner", None) == ref(self)):
            return  # functional_call() assigns all of a state_dict, and then puts back what it found
        if name == "weight":
            refuse_write()
        if name in ("packed_weight", "_float_type"):
            _WEIGHTS.pop(self, None)
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keeping_usable_type(tensor: Tensor) -> Tensor:
            new = fn(tensor)
            is_usable = new.dtype == tensor.dtype or (tensor.is_floating_point() and new.dtype in FLOAT_TYPES)
            return new if is_usable else tensor.to(new.device)

        probe = torch.empty(0, dtype=self._float_type, device=self.packed_weight.device)
        self._float_type = keeping_usable_type(probe).dtype
        super()._apply(_memory.keeping_huge_pages(keeping_usable_type), recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = tripwire()

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        key, (outputs, inputs, form) = prefix + "packed_weight", self._layout()
        if is_tripwire(state_dict.get(prefix + "weight")):
            del state_dict[prefix + "weight"]
        try:
            self._convert_state(state_dict, prefix, assign, report)
            if isinstance(saved := state_dict.get(key), Tensor) and not saved.is_meta:
                WeightForm.named(form).verify(saved, outputs, inputs)
        except (TypeError, ValueError, NotImplementedError) as error:
            report.errors.append(f"{key} cannot be loaded: {error}")
            state_dict.update(self.state_dict(prefix=prefix, keep_vars=True))  # so the layer stays as it was
            del state_dict[prefix + "weight"]


def own_copy(bias: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy that can be written and saved for a backward, even if it is made for inference."""
    with torch.inference_mode(False):
        copy = torch.zeros(bias.shape, dtype=dtype, device=device)
        return copy if bias.is_meta else copy.copy_(bias.detach())
