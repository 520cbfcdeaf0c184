"""The ways in which a QuantizedLinear can hold its weights, as a tensor of their stored form's bytes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kern import _native
from kern._libraries import dtype_name
from kern._matrix import PackedWeights
from kern._quantize import quantize
from kern.torch import _memory
from kern.torch._checks import require_dtype
from kern.torch._read_only import ReadOnlyTensor

MOST_INT8_INPUTS = 32768
WEIGHT_TYPES = torch.int8, torch.float16, torch.bfloat16
_USUAL_GROUP_SIZE = 32
# Zero points take a tenth off the error. They cost 2% of the time from this depth on, and 8% at 384.
_LEAST_AFFINE_INPUTS = 512
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class WeightForm:
    """Its `name`, such as "float16", "int8" or "int4/32", stands for it in graphs and in saved models."""

    dtype: torch.dtype
    bits: int  # of a code; 8 for floats too, as in QuantizedLinear's arguments
    group_size: int | None

    @staticmethod
    def of(dtype: torch.dtype, bits: int, group_size: int | None) -> WeightForm:
        """Checks a user's arguments."""
        require_dtype("dtype", dtype, WEIGHT_TYPES)
        if type(bits) is not int or bits not in (4, 8):
            raise ValueError(f"bits must be 8 or 4, not {bits!r}")
        if dtype != torch.int8 and (bits != 8 or group_size is not None):
            raise ValueError(f"bits and group_size are for a dtype of torch.int8, and not for {dtype}")
        if group_size is not None and (type(group_size) is not int or group_size not in range(32, 257, 32)):
            raise ValueError(f"group_size must be None or a multiple of 32 up to 256, not {group_size!r}")
        return WeightForm(dtype, bits, _USUAL_GROUP_SIZE if group_size is None and bits == 4 else group_size)

    @staticmethod
    def named(name: str) -> WeightForm:
        if name not in _FORMS:
            raise ValueError(f"weights of the form {name!r} need a later kern")
        return _FORMS[name]

    @property
    def name(self) -> str:
        return dtype_name(self.dtype) if self.group_size is None else f"int{self.bits}/{self.group_size}"

    def size(self, outputs: int, inputs: int) -> int:
        if self.group_size is None:
            return _native.weights_size(self.dtype, outputs, inputs, 0, 0)
        return _native.weights_size(torch.float32, outputs, inputs, self.bits, self.group_size)

    def zeros(self, outputs: int, inputs: int, device: torch.device) -> Tensor:
        if device.type == "meta":
            return torch.empty(self.size(outputs, inputs), dtype=torch.uint8, device=device)
        # NumPy's zeros take no memory for as long as they are only read.
        return self.pack(torch.from_numpy(np.zeros((outputs, inputs), np.float32)), device)

    def pack(self, weight: Tensor, device: torch.device, *, allows_zero_points: bool = True) -> Tensor:
        """Rounds a float matrix of [outputs, inputs]. The CPU does it, wherever the matrix lies.

        `allows_zero_points` is for int8 without groups.
        """
        if weight.is_meta or device.type == "meta":
            return self.zeros(weight.shape[0], weight.shape[1], torch.device("meta"))
        weight = (weight.clone() if isinstance(weight, ReadOnlyTensor) else weight.detach()).cpu()
        lowest, highest = weight.amin(1).float(), weight.amax(1).float()
        ends = torch.cat([lowest, highest])
        if not (ends if self.dtype == torch.int8 else ends.to(self.dtype)).isfinite().all():
            raise ValueError(f"the weights are not all finite as {self.dtype}")
        if self.dtype != torch.int8:
            return as_buffer(PackedWeights(weight, dtype=self.dtype), device)
        if self.group_size is not None:
            return as_buffer(PackedWeights(weight, bits=self.bits, group_size=self.group_size), device)
        is_affine = allows_zero_points and weight.shape[1] >= _LEAST_AFFINE_INPUTS
        scale, zero_point = _choose_qparams(lowest, highest, is_affine)
        if weight.T.is_contiguous():  # a copy in the other order would take longer than all the rest
            codes = quantize(weight.T, scale, zero_point, "int8", channel_axis=1).T
        else:
            codes = quantize(weight, scale, zero_point, "int8", channel_axis=0)
        return as_buffer(PackedWeights(codes, scale, zero_point), device)

    def verify(self, packed: Tensor, outputs: int, inputs: int) -> None:
        """Raises a ValueError unless `packed` holds undamaged weights of this form and shape."""
        found = PackedWeights.from_buffer(packed.cpu().contiguous())
        name = found.dtype if found.group_size is None else f"int{found.bits}/{found.group_size}"
        if (name, found.shape) != (self.name, (outputs, inputs)):
            raise ValueError(
                f"it holds {name} weights of {found.shape}, but the layer has {self.name} weights of "
                f"{(outputs, inputs)}"
            )


_FORMS = {
    form.name: form
    for form in (
        *(WeightForm(dtype, 8, None) for dtype in WEIGHT_TYPES),
        *(WeightForm(torch.int8, bits, size) for bits in (4, 8) for size in range(32, 257, 32)),
    )
}


def _choose_qparams(lowest: Tensor, highest: Tensor, is_affine: bool) -> tuple[Tensor, Tensor]:
    """Scales and zero points that cover each output's range, with one of its ends exactly on a code.

    The usual choice leaves both ends up to half a step off. In GPT-2's head the ends often meet the largest
    activations, and that choice has a quarter more divergence.
    """
    tiny = torch.finfo(torch.float32).tiny
    below, above = -lowest.clamp(max=0), highest.clamp(min=0)
    steps_below = torch.full_like(below, 128)
    if is_affine:
        steps_below = (below / (below / 255 + above / 255).clamp(min=tiny)).round().clamp(1, 254)
    scale = torch.maximum(below / steps_below, above / (255 - steps_below)).clamp(min=tiny)
    return scale, steps_below.int() - 128


def can_hold(inputs: int, outputs: int, dtype: torch.dtype) -> bool:
    return min(inputs, outputs) >= 1 and (dtype != torch.int8 or inputs <= MOST_INT8_INPUTS)


def as_buffer(weights: PackedWeights, device: torch.device) -> Tensor:
    """A copy of the stored form, which can be written and saved for a backward even if made for inference."""
    with torch.inference_mode(False):
        buffer = _memory.zeros(weights.data.shape, torch.uint8, _CPU)
        buffer.numpy()[:] = weights.data
        return buffer.to(device)
