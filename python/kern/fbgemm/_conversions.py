"""The functions of fbgemm_gpu.quantize_utils."""

from __future__ import annotations

import torch
from torch import Tensor

from kern.fbgemm._types import FP8QuantizationConfig, RoundingMode, SparseType

ops = torch.ops.fbgemm


def mx4_scale_rule(rounding_mode: RoundingMode | int | None) -> str:
    """The `scale` of kern.mx4_quantize()."""
    mode = RoundingMode.even if rounding_mode is None else RoundingMode(rounding_mode)
    if mode == RoundingMode.stochastic:
        raise NotImplementedError("kern's MX4 lacks RoundingMode.stochastic")
    return mode.name


def _require_e2m1(ebits: int, mbits: int) -> None:
    if (ebits, mbits) != (2, 1):
        raise NotImplementedError(f"kern's MX4 has ebits=2 and mbits=1, and lacks {ebits=} with {mbits=}")


def fp32_to_mx4(
    tensor: Tensor,
    group_size: int = 32,
    ebits: int = 2,
    mbits: int = 1,
    rounding_mode: RoundingMode | int | None = RoundingMode.even,
    stochastic_casting: bool = False,
    use_triton: bool = True,
) -> Tensor:
    """Pads the last dimension to whole groups, and quantizes it. `use_triton` changes nothing."""
    _require_e2m1(ebits, mbits)
    if stochastic_casting:
        raise NotImplementedError("kern's MX4 lacks stochastic_casting")
    codes: Tensor = ops.kern_to_mx4(tensor, group_size, mx4_scale_rule(rounding_mode))
    return codes


def mx4_to_float(
    tensor: Tensor,
    group_size: int = 32,
    use_triton: bool = True,
    ebits: int = 2,
    mbits: int = 1,
    output_dtype: SparseType | None = None,
) -> Tensor:
    """The values of whole groups, with their padding."""
    _require_e2m1(ebits, mbits)
    if output_dtype not in (None, SparseType.FP32, SparseType.BF16):
        raise ValueError(f"output_dtype must be FP32 or BF16, which have MX4's range, not {output_dtype}")
    dtype = torch.bfloat16 if output_dtype == SparseType.BF16 else torch.float32
    values: Tensor = ops.kern_from_mx4(tensor, group_size, dtype)
    return values


def mx4_to_fp32(
    tensor: Tensor, group_size: int = 32, use_triton: bool = True, ebits: int = 2, mbits: int = 1
) -> Tensor:
    return mx4_to_float(tensor, group_size, use_triton, ebits, mbits)


def fp32_to_fp16_with_clamp(tensor: Tensor) -> Tensor:
    codes: Tensor = ops.kern_narrow(tensor, torch.float16, 1.0)
    return codes


def fp32_to_bf16_with_clamp(tensor: Tensor) -> Tensor:
    codes: Tensor = ops.kern_narrow(tensor, torch.bfloat16, 1.0)
    return codes


def fp32_to_hfp8_with_clamp(tensor: Tensor, ebits: int = 4, mbits: int = 3, bias: int = 15) -> Tensor:
    if ebits + mbits != 7:
        raise ValueError(f"ebits and mbits must add up to 7, not {ebits} and {mbits}")
    largest = FP8QuantizationConfig(ebits, bias).get("max_position")
    codes: Tensor = ops.FloatToHFP8Quantized(tensor, ebits, bias, largest)
    return codes


def fp16_to_fp32(tensor: Tensor) -> Tensor:
    values: Tensor = ops.kern_widen(tensor, 1.0)
    return values


def bf16_to_fp32(tensor: Tensor) -> Tensor:
    values: Tensor = ops.kern_widen(
        tensor if tensor.dtype == torch.bfloat16 else tensor.view(torch.bfloat16), 1.0
    )
    return values


def hfp8_to_fp32(tensor: Tensor, ebits: int = 4, bias: int = 15) -> Tensor:
    values: Tensor = ops.HFP8QuantizedToFloat(tensor.view(torch.uint8), ebits, bias)
    return values
