"""The codec with which TorchRec compresses what its ranks exchange."""

from __future__ import annotations

import dataclasses
import logging
import os

import torch
from torch import Tensor

from kern.fbgemm._conversions import (
    fp32_to_hfp8_with_clamp,
    fp32_to_mx4,
    hfp8_to_fp32,
    mx4_scale_rule,
    mx4_to_float,
)
from kern.fbgemm._types import RoundingMode, SparseType

ops = torch.ops.fbgemm

ROW_DIM_DEFAULT = 32
MX_GROUP_SIZE_DEFAULT = 32

_HALVES = SparseType.FP16, SparseType.BF16
_PRECISIONS = SparseType.FP32, *_HALVES, SparseType.FP8, SparseType.INT8, SparseType.MX4

_ROW_HEADER_BYTES = 8


@dataclasses.dataclass
class QuantizationContext:
    """What one exchange keeps between a codec's calls."""

    row_dim: int = ROW_DIM_DEFAULT
    row_dim_quant: int = -1  # the bytes of a packed row, once encode() has run
    mx_group_size: int = MX_GROUP_SIZE_DEFAULT
    rounding_mode: RoundingMode | None = RoundingMode.even
    padded_dim_sum_per_rank: list[int] | None = None


def _warn_unused(option: str, precision: SparseType) -> None:
    logging.getLogger(__name__).warning("%s has no effect on %s, as in FBGEMM", option, precision)


class QuantizedCommCodec:
    """Encodes float tensors with FBGEMM's bytes, and decodes them.

    Args:
        loss_scale: Multiplies values on their way to FP16 or BF16, and divides them on their way back.
        row_dim: For FP8, the values that share a scale; without it there is none. For MX4, the group size.
        is_fwd: Whether FP8 rows have 4 exponent bits, or else 5.
        output_dtype: What FP8 rows and MX4 are decoded to. The others give FP32.
    """

    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,
        rounding_mode: RoundingMode | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        if comm_precision not in _PRECISIONS:
            raise ValueError(
                f"comm_precision must be FP32, FP16, BF16, FP8, INT8 or MX4, not {comm_precision}"
            )
        if loss_scale is not None and comm_precision not in _HALVES:
            _warn_unused("loss_scale", comm_precision)
            loss_scale = None
        if row_dim not in (None, ROW_DIM_DEFAULT) and comm_precision == SparseType.INT8:
            _warn_unused("row_dim", comm_precision)
        if comm_precision == SparseType.MX4:
            row_dim = MX_GROUP_SIZE_DEFAULT if row_dim is None else row_dim
            rounding_mode = RoundingMode[mx4_scale_rule(rounding_mode)]
        self._comm_precision = comm_precision  # TorchRec reads it
        self._loss_scale = loss_scale
        self._row_dim = -1 if row_dim is None else row_dim
        self._is_fwd = is_fwd
        self._rounding_mode = rounding_mode
        self._output_dtype = SparseType.FP32 if output_dtype is None else output_dtype

    @property
    def quantized_dtype(self) -> torch.dtype:
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        if self._comm_precision == SparseType.MX4:
            return QuantizationContext(
                self._row_dim, mx_group_size=self._row_dim, rounding_mode=self._rounding_mode
            )
        return QuantizationContext(
            self._row_dim if self._comm_precision == SparseType.FP8 else ROW_DIM_DEFAULT
        )

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        """Rows and MX4 come out flat, and the others in the input's shape."""
        precision = self._comm_precision
        if precision == SparseType.FP32:
            return input_tensor
        codes: Tensor
        if precision in _HALVES:
            codes = ops.kern_narrow(input_tensor, precision.as_dtype(), self._scale())
            return codes
        ctx = ctx or self.create_context()
        if precision == SparseType.MX4:
            return fp32_to_mx4(input_tensor, ctx.mx_group_size, rounding_mode=ctx.rounding_mode).view(-1)
        if not self._has_rows(ctx):
            return fp32_to_hfp8_with_clamp(input_tensor)
        rows = input_tensor.reshape(-1, ctx.row_dim) if ctx.row_dim > 0 else input_tensor
        if precision == SparseType.FP8:
            codes = ops.FloatToFP8RowwiseQuantized(rows, self._is_fwd)
        else:
            codes = ops.FloatToFused8BitRowwiseQuantized(rows)
        ctx.row_dim_quant = codes.shape[-1]
        return codes.view(-1)

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        precision = self._comm_precision
        if input_tensor.dtype != precision.as_dtype():
            raise TypeError(f"{precision} is decoded from {precision.as_dtype()}, not {input_tensor.dtype}")
        if precision == SparseType.FP32:
            return input_tensor
        values: Tensor
        if precision in _HALVES:
            values = ops.kern_widen(input_tensor, self._scale())
            return values
        ctx = ctx or self.create_context()
        if precision == SparseType.MX4:
            return mx4_to_float(input_tensor, ctx.mx_group_size, output_dtype=self._output_dtype)
        if not self._has_rows(ctx):
            return hfp8_to_fp32(input_tensor)
        rows = input_tensor.view(-1, self._row_bytes(ctx) if ctx.row_dim > 0 else ctx.row_dim_quant)
        if precision == SparseType.INT8:
            values = ops.Fused8BitRowwiseQuantizedToFloat(rows)
            return values.view(-1)
        values = ops.FP8RowwiseQuantizedToFloat(rows, self._is_fwd, self._output_dtype.as_int())
        return (values[:, : ctx.row_dim] if ctx.row_dim % 4 else values).reshape(-1)

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        """The elements that encode() makes of `input_len` values, which must be whole rows or groups."""
        ctx = ctx or self.create_context()
        if self._comm_precision == SparseType.MX4:
            unit, unit_bytes = ctx.mx_group_size, ctx.mx_group_size // 2 + 1
        elif self._has_rows(ctx):
            unit, unit_bytes = ctx.row_dim, self._row_bytes(ctx)
        else:
            return input_len
        if unit <= 0:
            raise ValueError(f"the size of {self._comm_precision} needs a positive row_dim, not {unit}")
        torch._check(
            input_len % unit == 0,
            lambda: f"input_len must be a multiple of the {unit} values that share a scale",
        )  # type: ignore[no-untyped-call]
        return input_len // unit * unit_bytes

    def padded_size(
        self, input_tensor: Tensor, dim_per_rank: list[int], my_rank: int, qcomm_ctx: QuantizationContext
    ) -> tuple[int, int]:
        """This rank's columns once they are padded to whole groups or rows, and the padding among them.

        It notes every rank's padded columns in the context. FP8 rows are padded only if the environment sets
        TORCHREC_ENABLE_FP8_ROWWISE_PADDING, which also tells TorchRec to expect that.
        """
        if input_tensor.ndim == 1:
            return input_tensor.shape[0], 0
        columns = input_tensor.shape[1]
        if self._comm_precision == SparseType.MX4:
            unit = qcomm_ctx.mx_group_size
        elif (
            self._comm_precision == SparseType.FP8
            and self._row_dim > 0
            and int(os.environ.get("TORCHREC_ENABLE_FP8_ROWWISE_PADDING", "0"))
        ):
            unit = qcomm_ctx.row_dim
        else:
            return columns, 0
        if input_tensor.ndim != 2 or columns != dim_per_rank[my_rank]:
            raise ValueError(f"input_tensor must have 2 dimensions and {dim_per_rank[my_rank]} columns")
        padded = qcomm_ctx.padded_dim_sum_per_rank = [dim + -dim % unit for dim in dim_per_rank]
        return padded[my_rank], padded[my_rank] - columns

    def _scale(self) -> float:
        return 1.0 if self._loss_scale is None else float(self._loss_scale)

    def _has_rows(self, ctx: QuantizationContext) -> bool:
        return self._comm_precision == SparseType.INT8 or (
            self._comm_precision == SparseType.FP8 and ctx.row_dim > 0
        )

    def _row_bytes(self, ctx: QuantizationContext) -> int:
        padding = -ctx.row_dim % 4 if self._comm_precision == SparseType.FP8 else 0
        return ctx.row_dim + padding + _ROW_HEADER_BYTES
