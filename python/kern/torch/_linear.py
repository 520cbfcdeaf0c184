"""A linear layer with weights of int8, float16 or bfloat16, for inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from kern._matrix import linear
from kern._quantize import quantize_dynamic
from kern._types import Device
from kern.torch._checks import require_dtype, require_type
from kern.torch._library import define, is_traced
from kern.torch._packed import packed
from kern.torch._state import Versioned

MOST_INT8_INPUTS = 32768
_HALVES = (torch.float16, torch.bfloat16)
WEIGHT_TYPES = (torch.int8, *_HALVES)


class QuantizedLinear(Versioned):
    """torch.nn.Linear with its weights in the buffer `quantized_weight`. Only its input gets a gradient.

    With int8, each output has a `scale`, and each row of the input is quantized by its own range. kern's
    layers are for the CPU: on a GPU each call expands the weights, and PyTorch multiplies in float32.

    The constructor makes room for load_state_dict(). from_float() converts a trained layer.
    """

    quantized_weight: Tensor
    scale: Tensor | None
    bias: Tensor | None
    activation: str = "none"  # as in kern.linear(), which applies it in the same pass

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        device: Device | None = None,
        dtype: torch.dtype = torch.int8,
    ) -> None:
        super().__init__()
        require_dtype("dtype", dtype, WEIGHT_TYPES)
        if not can_hold(in_features, out_features, dtype):
            raise ValueError(
                f"a layer needs an input and an output, and with int8 at most {MOST_INT8_INPUTS} inputs, "
                f"not {in_features} and {out_features}"
            )
        self.in_features, self.out_features = in_features, out_features
        zeros = torch.zeros(out_features, dtype=torch.float32, device=device)
        self.register_buffer("quantized_weight", zeros.new_zeros((out_features, in_features), dtype=dtype))
        self.register_buffer("scale", zeros + 1 if dtype == torch.int8 else None)
        self.register_buffer("bias", zeros if bias else None)
        self._version_buffers()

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
        require_dtype("the module's dtype", module.weight.dtype, (torch.float32, *_HALVES))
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
        require_dtype("the weight's dtype", weight.dtype, (torch.float32, *_HALVES))
        if bits != 8 or group_size is not None:
            raise NotImplementedError("weights in groups are not supported")
        outputs, inputs = weight.shape
        place = weight.device if device is None else device
        layer = cls(inputs, outputs, bias is not None, device=place, dtype=dtype)
        if not weight.is_meta:
            layer._set(weight.detach().contiguous(), bias)
        return layer

    def share_weights(self, source: QuantizedLinear) -> None:
        """Ties this layer's weights to those of `source`. Each layer keeps its own bias."""
        self.quantized_weight, self.scale = source.quantized_weight, source.scale

    @property
    def weight(self) -> Tensor:
        """A float32 copy, for a parent that reads its layer's weights."""
        return _expand(self.quantized_weight, self.scale)

    def forward(self, input: Tensor) -> Tensor:
        require_type("input", input, Tensor)
        if input.dtype in _HALVES:
            return self.forward(input.float()).to(input.dtype)
        is_recorded = is_traced(input) or (input.requires_grad and torch.is_grad_enabled())
        apply = torch.ops.kern.linear if is_recorded else _linear
        result: Tensor = apply(input, self.quantized_weight, self.scale, self.bias)
        return result.relu() if self.activation == "relu" else result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, dtype={self.quantized_weight.dtype}"

    def _set(self, weight: Tensor, bias: Tensor | None) -> None:
        if self.scale is None:
            if not self.quantized_weight.copy_(weight).isfinite().all():
                raise ValueError(f"the weights are not all finite as {self.quantized_weight.dtype}")
        else:
            codes, scale, _ = quantize_dynamic(
                weight, "int8", channel_axis=0, scheme="symmetric", method="observer"
            )
            self.quantized_weight.copy_(codes)
            self.scale.copy_(scale)
        if self.bias is not None and bias is not None:
            self.bias.copy_(bias.detach())

    def _version_buffers(self) -> None:
        """Clones buffers from inference mode, which have no version and so would be packed at every call."""
        with torch.inference_mode(False):
            for name, buffer in list(self.named_buffers()):
                if buffer.is_inference():
                    setattr(self, name, buffer.clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keeping_type(buffer: Tensor) -> Tensor:
            new = fn(buffer)
            return new if new.dtype == buffer.dtype else buffer.to(new.device)

        super()._apply(keeping_type, recurse)  # type: ignore[no-untyped-call]
        self._version_buffers()
        return self

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._version_buffers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._version_buffers()


def can_hold(inputs: int, outputs: int, dtype: torch.dtype) -> bool:
    return min(inputs, outputs) >= 1 and (dtype != torch.int8 or inputs <= MOST_INT8_INPUTS)


def _expand(weight: Tensor, scale: Tensor | None) -> Tensor:
    return weight.float() if scale is None else weight * scale[:, None]


def _linear(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if x.dtype != torch.float32:
        raise TypeError(f"the input must be float32, float16 or bfloat16, not {x.dtype}")
    if weight.is_cpu:
        return linear(x, packed(weight, scale), bias)
    with torch.autocast(weight.device.type, enabled=False):
        return nn.functional.linear(x, _expand(weight, scale), bias)


def _fake_linear(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient of the input, as if quantizing the input were exact."""
    return gradient @ _expand(*ctx.saved_tensors), None, None, None


define(
    "linear(Tensor x, Tensor weight, Tensor? scale, Tensor? bias) -> Tensor",
    _linear,
    _fake_linear,
    setup_context=_setup_context,
    backward=_backward,
)
