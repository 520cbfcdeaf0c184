"""A linear layer with quantized weights, for inference."""

from __future__ import annotations

from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern import _native
from kern._matrix import PackedWeights
from kern._types import Device
from kern.torch import _memory
from kern.torch._checks import require_dtype, require_type
from kern.torch._library import is_traced, needs_dispatch, refuse_tangents
from kern.torch._linear_ops import ACTIVATIONS, FLOAT_TYPES
from kern.torch._packed_layer import PackedLayer, own_copy
from kern.torch._read_only import ReadOnlyTensor, refuse_write
from kern.torch._state import Report
from kern.torch._weight_form import MOST_INT8_INPUTS, WeightForm, as_buffer, can_hold


class QuantizedLinear(PackedLayer):
    """torch.nn.Linear for inference. Its input gets a gradient, and its weights do not.

    The buffer `packed_weight` is the only copy of the weights, in the stored form of kern.PackedWeights. Each
    call reads it as it is then. kern's layers are for the CPU: on a GPU each call expands the weights, and
    PyTorch multiplies in float32.

    The constructor makes room for load_state_dict(). from_float() converts a trained layer.

    Attributes:
        activation: What the layer applies to its result in the same pass, as in kern.linear().
    """

    _version = 2
    __jit_unused_properties__ = ("packed_dtype", "bits", "group_size")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        device: Device | None = None,
        dtype: torch.dtype = torch.int8,
        bits: int = 8,
        group_size: int | None = None,
    ) -> None:
        super().__init__()
        form, place = WeightForm.of(dtype, bits, group_size), _memory.resolve(device)
        if not can_hold(in_features, out_features, dtype):
            raise ValueError(
                f"a layer needs an input and an output, and with int8 at most {MOST_INT8_INPUTS} inputs, "
                f"not {in_features} and {out_features}"
            )
        self.in_features, self.out_features = in_features, out_features
        self.activation = "none"
        self._form = form.name
        self._float_type = torch.float32
        self.register_buffer("packed_weight", form.zeros(out_features, in_features, place))
        self.register_buffer("bias", None)
        if bias:
            self.bias = own_copy(torch.zeros(out_features, device=place), self._float_type, place)

    @classmethod
    def from_float(
        cls,
        module: nn.Linear,
        dtype: torch.dtype = torch.int8,
        *,
        bits: int = 8,
        group_size: int | None = None,
        device: Device | None = None,
    ) -> Self:
        """Converts a trained layer, as from_weights() does."""
        require_type("module", module, nn.Linear, ": see convert()")
        require_dtype("the module's dtype", module.weight.dtype, FLOAT_TYPES)
        layer = cls.from_weights(
            module.weight, module.bias, dtype, bits=bits, group_size=group_size, device=device
        )
        return layer.train(module.training)

    @classmethod
    def from_weights(
        cls,
        weight: Tensor,
        bias: Tensor | None = None,
        dtype: torch.dtype = torch.int8,
        *,
        bits: int = 8,
        group_size: int | None = None,
        device: Device | None = None,
    ) -> Self:
        """Converts a float matrix of [outputs, inputs], which may be a transposed view.

        Args:
            dtype: How the weights are held: int8 for integer codes, float16 or bfloat16.
            bits: Of each integer code: 8 or 4.
            group_size: How many inputs share a scale. The default is a whole row for 8 bits, and 32 for 4.
            device: The default is the weight's.
        """
        require_type("weight", weight, Tensor)
        require_dtype("the weight's dtype", weight.dtype, FLOAT_TYPES)
        if weight.ndim != 2:
            raise ValueError(f"weight must have 2 dimensions, not {weight.ndim}")
        outputs, inputs = weight.shape
        if bias is not None:
            require_type("bias", bias, Tensor)
            if bias.shape != (outputs,):
                raise ValueError(f"bias must have the shape {(outputs,)}, not {tuple(bias.shape)}")
        place = weight.device if device is None else _memory.resolve(device)
        layer = cls(inputs, outputs, False, device="meta", dtype=dtype, bits=bits, group_size=group_size)
        form, layer._float_type = WeightForm.named(layer._form), weight.dtype
        layer.packed_weight = (
            form.zeros(outputs, inputs, place) if weight.is_meta else form.pack(weight, place)
        )
        if bias is not None:
            layer.bias = own_copy(bias, bias.dtype if bias.dtype in FLOAT_TYPES else weight.dtype, place)
        return layer

    def share_weights(self, source: QuantizedLinear) -> None:
        """Ties this layer's weights to those of `source`. Each layer keeps its own bias."""
        require_type("source", source, QuantizedLinear)
        if source._layout() != self._layout():
            raise ValueError(f"source must have the weights {self._layout()}, not {source._layout()}")
        self.packed_weight = source.packed_weight

    @property
    def packed_dtype(self) -> torch.dtype:
        """How the weights are held: the `dtype` that the layer was made with."""
        return WeightForm.named(self._form).dtype

    @property
    def bits(self) -> int:
        return WeightForm.named(self._form).bits

    @property
    def group_size(self) -> int | None:
        return WeightForm.named(self._form).group_size

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            return self._apply_in_python(input)
        return self._apply_operator(input)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        groups = "" if self.group_size is None else f", bits={self.bits}, group_size={self.group_size}"
        activation = "" if self.activation == "none" else f", activation={self.activation!r}"
        return f"{sizes}, bias={self.bias is not None}, dtype={self.packed_dtype}{groups}{activation}"

    def _layout(self) -> tuple[int, int, str]:
        return self.out_features, self.in_features, self._form

    # ---- Calls ----

    def _apply_in_python(self, x: Tensor) -> Tensor:
        """A plain call on the CPU skips PyTorch's dispatcher, which takes longer than a small layer."""
        if not is_traced(x):
            buffers = self._buffers  # since Module.__getattr__() is slow
            bias = (buffers if "bias" in buffers else self._parameters)["bias"]
            if x.is_cpu and not needs_dispatch(x, bias):
                try:
                    return _native.stored_linear(x, buffers["packed_weight"], bias, self.activation)
                except TypeError:
                    pass  # the general path takes other layouts, and names what is wrong with the rest
        return self._apply_to_any_layout(x)

    def _apply_operator(self, x: Tensor) -> Tensor:
        result: Tensor = torch.ops.kern.packed_linear(
            x, self.packed_weight, self.bias, self.out_features, self.in_features, self._form, self.activation
        )
        return result

    def _apply_to_any_layout(self, x: Any) -> Tensor:
        if isinstance(x, fx.Proxy):
            return self._apply_operator(x)  # type: ignore[arg-type]
        require_type("input", x, Tensor)
        refuse_tangents("QuantizedLinear", x, self.bias)
        if x.layout == torch.jagged:
            return _with_values(x, self._apply_operator(x.values()))
        if x.is_nested:
            return torch.nested.as_nested_tensor([self._apply_operator(each) for each in x.unbind()])
        return self._apply_operator(x if x.layout == torch.strided else x.to_dense())

    # ---- Reading the weights ----

    def _expanded(self) -> Tensor:
        values: Tensor = torch.ops.kern.unpack_weights(
            self.packed_weight, self.out_features, self.in_features, self._form
        )
        return values.to(self._float_type)

    def _read_only(self, dtype: torch.dtype) -> Tensor:
        packed, layout = self.packed_weight, self._layout()
        like = torch.empty(layout[:2], dtype=dtype, device="meta")
        return ReadOnlyTensor.of(
            lambda: torch.ops.kern.unpack_weights(packed, *layout).to(dtype), like, packed.device
        )

    # ---- Changing, moving and storing ----

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("quantized_weight", "scale"):  # kern 1.0's buffers, to which a write would be lost
            refuse_write()
        if name == "activation" and value not in tuple(ACTIVATIONS):
            raise ValueError(f"activation must be one of {tuple(ACTIVATIONS)}, not {value!r}")
        super().__setattr__(name, value)

    def _convert_state(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Takes the state of version 1 too, and that of a float layer, which it converts."""
        key = prefix + "packed_weight"
        if prefix + "weight" in state_dict:
            state_dict[key] = self._from_floats(state_dict.pop(prefix + "weight"), assign)
        elif prefix + "quantized_weight" in state_dict:
            scale = report.take(state_dict, prefix + "scale") if self.packed_dtype == torch.int8 else None
            state_dict[key] = self._from_version_1(state_dict.pop(prefix + "quantized_weight"), scale)
            if isinstance(bias := state_dict.get(prefix + "bias"), Tensor):
                state_dict[prefix + "bias"] = bias.to(self._float_type)  # it was float32 in any model
        elif isinstance(bias := state_dict.get(prefix + "bias"), Tensor) and assign:
            self._float_type = bias.dtype

    def _from_floats(self, weight: Tensor, assign: bool) -> Tensor:
        require_type("weight", weight, Tensor)
        require_dtype("the weight's dtype", weight.dtype, FLOAT_TYPES)
        if weight.shape != (shape := (self.out_features, self.in_features)):
            raise ValueError(f"size mismatch: the float weight has {tuple(weight.shape)}, not {shape}")
        if assign:
            self._float_type = weight.dtype
        return WeightForm.named(self._form).pack(weight, weight.device)

    def _from_version_1(self, weight: Tensor, scale: Tensor | None) -> Tensor:
        """Packs what kern 1.0 kept: a plain matrix of codes or of 16-bit floats."""
        require_type("quantized_weight", weight, Tensor)
        if weight.is_meta:
            return WeightForm.named(self._form).zeros(self.out_features, self.in_features, weight.device)
        if self.packed_dtype != torch.int8:
            return as_buffer(PackedWeights(weight.cpu(), dtype=self.packed_dtype), weight.device)
        if scale is None:
            raise ValueError("its codes have no scale")
        return as_buffer(PackedWeights(weight.cpu(), scale.cpu()), weight.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if (weight := self._buffers.pop("quantized_weight", None)) is not None:  # kern 1.0 pickled the layer
            self.activation, self._float_type = "none", torch.float32
            self._form = WeightForm.of(weight.dtype, 8, None).name
            self.register_buffer("packed_weight", self._from_version_1(weight, self._buffers.pop("scale")))


def _with_values(jagged: Any, values: Tensor) -> Tensor:
    """A jagged tensor that has the components of `jagged`, so that the two can be added."""
    lengths = {"min_seqlen": jagged._maybe_min_seqlen, "max_seqlen": jagged._maybe_max_seqlen}
    return torch.nested.nested_tensor_from_jagged(
        values, jagged.offsets(), jagged.lengths(), jagged._ragged_idx, **lengths
    )
