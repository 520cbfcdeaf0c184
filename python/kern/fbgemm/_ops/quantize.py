"""The operators that pack rows and unpack them. The last dimension of a tensor is a row."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

import kern
from kern._types import RowFormat
from kern.fbgemm._ops.library import define
from kern.fbgemm._types import SparseType

_OUTPUT_TYPES = {t.as_int(): t.as_dtype() for t in (SparseType.FP32, SparseType.FP16, SparseType.BF16)}

_HEADER_LAST: dict[int, RowFormat] = {8: "q8_f16", 4: "q4", 2: "q2"}
_HEADER_FIRST: dict[int, RowFormat] = {8: "tbe_q8", 4: "tbe_q4", 2: "tbe_q2"}


def _output_type(number: int) -> torch.dtype:
    if number not in _OUTPUT_TYPES:
        raise ValueError(f"output_dtype must be the number of FP32, FP16 or BF16, not {number}")
    return _OUTPUT_TYPES[number]


def _n_bit_format(bit_rate: int, scale_bias_last: bool = True) -> RowFormat:
    if bit_rate not in _HEADER_LAST:
        raise ValueError(f"bit_rate must be 2, 4 or 8, not {bit_rate}")
    return (_HEADER_LAST if scale_bias_last else _HEADER_FIRST)[bit_rate]


def _byte_format(scale_bias_last: bool, quant_padding_float_type: bool) -> RowFormat:
    if not quant_padding_float_type:
        return _n_bit_format(8, scale_bias_last)
    if not scale_bias_last:
        raise NotImplementedError("kern lacks scale_bias_last=False with quant_padding_float_type=True")
    return "q8"


def _fp8_format(forward: bool) -> RowFormat:
    return "hfp8_e4m3" if forward else "hfp8_e5m2"


# Each format's codes to a byte, and the bytes of its header. Fakes need them, since their sizes are symbols.
_LAYOUTS: dict[RowFormat, tuple[int, int]] = {
    "q8": (1, 8),
    "hfp8_e4m3": (1, 8),
    "hfp8_e5m2": (1, 8),
    **{name: (8 // bits, 4) for names in (_HEADER_LAST, _HEADER_FIRST) for bits, name in names.items()},
}


def _as_matrix(rows: Tensor) -> Tensor:
    if rows.dim() == 0:
        raise ValueError("input must have at least one dimension")
    return rows if rows.dim() == 2 else rows.reshape(-1, rows.shape[-1])


def _shaped_as(rows: Tensor, matrix: Tensor) -> Tensor:
    return matrix if rows.dim() == 2 else matrix.view(*rows.shape[:-1], matrix.shape[1])


def _dim_of(rows: Tensor, format: RowFormat) -> int:
    per_byte, header = _LAYOUTS[format]
    return (rows.shape[-1] - header) * per_byte


def _pack(rows: Tensor, format: RowFormat) -> Tensor:
    matrix = _as_matrix(rows)
    if matrix.shape[1] % _LAYOUTS[format][0]:  # the inverse operator would return more columns
        raise ValueError(f"rows of {matrix.shape[1]} columns do not fill whole bytes in {format}")
    return _shaped_as(rows, kern.pack_rows(matrix, format))


def _pack_fake(rows: Tensor, format: RowFormat) -> Tensor:
    per_byte, header = _LAYOUTS[format]
    dim = (rows.shape[-1] + 3) // 4 * 4 if format.startswith("hfp8") else rows.shape[-1]
    return rows.new_empty((*rows.shape[:-1], dim // per_byte + header), dtype=torch.uint8)


def _unpack(rows: Tensor, format: RowFormat, dtype: torch.dtype) -> Tensor:
    matrix = _as_matrix(rows)
    return _shaped_as(rows, kern.unpack_rows(matrix, format, dim=_dim_of(rows, format), dtype=dtype))


def _unpack_fake(rows: Tensor, format: RowFormat, dtype: torch.dtype) -> Tensor:
    return rows.new_empty((*rows.shape[:-1], _dim_of(rows, format)), dtype=dtype)


def _define_packing(schema: str, arguments: Callable[..., tuple[Tensor, RowFormat]]) -> None:
    """`arguments` takes the schema's, and gives those of _pack()."""
    define(
        schema,
        lambda *args, **named: _pack(*arguments(*args, **named)),
        lambda *args: _pack_fake(*arguments(*args)),
    )


def _define_unpacking(schema: str, arguments: Callable[..., tuple[Tensor, RowFormat, torch.dtype]]) -> None:
    """`arguments` takes the schema's, and gives those of _unpack()."""
    define(
        schema,
        lambda *args, **named: _unpack(*arguments(*args, **named)),
        lambda *args: _unpack_fake(*arguments(*args)),
    )


for _source in "Float", "Half", "FloatOrHalf":
    _define_packing(f"{_source}ToFused8BitRowwiseQuantized(Tensor t) -> Tensor", lambda t: (t, "q8"))
    _define_packing(
        f"{_source}ToFusedNBitRowwiseQuantizedSBHalf(Tensor input, int bit_rate) -> Tensor",
        lambda input, bit_rate: (input, _n_bit_format(bit_rate)),
    )
_define_packing(
    "FloatToFP8RowwiseQuantized(Tensor t, bool forward) -> Tensor",
    lambda t, forward: (t, _fp8_format(forward)),
)

_define_unpacking(
    "Fused8BitRowwiseQuantizedToFloat(Tensor input) -> Tensor", lambda input: (input, "q8", torch.float32)
)
_define_unpacking(
    "Fused8BitRowwiseQuantizedToHalf(Tensor input) -> Tensor", lambda input: (input, "q8", torch.float16)
)
_define_unpacking(
    "Fused8BitRowwiseQuantizedToBfloat16(Tensor input) -> Tensor", lambda input: (input, "q8", torch.bfloat16)
)
_define_unpacking(
    "Fused8BitRowwiseQuantizedToFloatOrHalf(Tensor input, int output_dtype=0, bool scale_bias_last=True, "
    "bool quant_padding_float_type=True) -> Tensor",
    lambda input, output_dtype=0, scale_bias_last=True, quant_padding_float_type=True: (
        input,
        _byte_format(scale_bias_last, quant_padding_float_type),
        _output_type(output_dtype),
    ),
)
_define_unpacking(
    "FusedNBitRowwiseQuantizedSBHalfToFloat(Tensor input, int bit_rate) -> Tensor",
    lambda input, bit_rate: (input, _n_bit_format(bit_rate), torch.float32),
)
_define_unpacking(
    "FusedNBitRowwiseQuantizedSBHalfToHalf(Tensor input, int bit_rate) -> Tensor",
    lambda input, bit_rate: (input, _n_bit_format(bit_rate), torch.float16),
)
_define_unpacking(
    "FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(Tensor input, int bit_rate, int output_dtype=0, "
    "bool scale_bias_last=True) -> Tensor",
    lambda input, bit_rate, output_dtype=0, scale_bias_last=True: (
        input,
        _n_bit_format(bit_rate, scale_bias_last),
        _output_type(output_dtype),
    ),
)
_define_unpacking(
    "FusedNBitRowwiseQuantizedSBHalfFrontToFloatOrHalf(Tensor input, int bit_rate, int output_dtype) "
    "-> Tensor",
    lambda input, bit_rate, output_dtype: (input, _n_bit_format(bit_rate, False), _output_type(output_dtype)),
)
_define_unpacking(
    "FP8RowwiseQuantizedToFloat(Tensor input, bool forward, int output_dtype=0) -> Tensor",
    lambda input, forward, output_dtype=0: (input, _fp8_format(forward), _output_type(output_dtype)),
)
