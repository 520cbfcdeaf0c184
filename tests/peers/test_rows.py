"""Checks the packed row formats against fbgemm_gpu, byte for byte."""

from typing import NamedTuple

import pytest
import torch
from binding import FUSED_FORMATS, HFP8_E4M3, HFP8_E5M2, TBE_FORMATS, TBE_FP8, kern, packed_rows_of, rows_of
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.tbe.utils import quantize_embs
from test_embeddings import Batch
from torch.nn import functional
from torch.testing import assert_close

ROWS = 500
SPARSE_TYPES = {8: SparseType.INT8, 4: SparseType.INT4, 2: SparseType.INT2}
fbgemm = torch.ops.fbgemm

each_width = pytest.mark.parametrize("bits", [8, 4, 2])
each_dim = pytest.mark.parametrize("dim", [16, 48, 304])  # FBGEMM's 2-bit tables need multiples of 16


def random_table(dim):
    """Rows of magnitudes from 0.001 to 1000, among them a row of zeros and a constant row."""
    table = (torch.randn(ROWS, dim) + torch.randn(ROWS, 1)) * torch.logspace(-3, 3, ROWS).unsqueeze(1)
    table[0], table[1] = 0, 0.3
    return table


def pack(row_format, table, row_bytes):
    """Bytes that kern does not write come back as 77."""
    packed = torch.full((len(table), row_bytes), 77, dtype=torch.uint8)
    kern.rows_convert(rows_of(table), packed_rows_of(row_format, packed, table.shape[1]), None)
    return packed


def unpack(row_format, packed, dim):
    table = torch.full((len(packed), dim), torch.nan)
    kern.rows_convert(packed_rows_of(row_format, packed, dim), rows_of(table), None)
    return table


def assert_equal(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.x86_rounding
@each_width
@each_dim
def test_fused_rows(bits, dim):
    table = random_table(dim)
    if bits == 8:
        packed = fbgemm.FloatToFused8BitRowwiseQuantized(table)
        unpacked = fbgemm.Fused8BitRowwiseQuantizedToFloat(packed)
    else:
        packed = fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(table, bits)
        unpacked = fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(packed, bits)
    assert_equal(pack(FUSED_FORMATS[bits], table, packed.shape[1]), packed)
    assert_equal(unpack(FUSED_FORMATS[bits], packed, dim), unpacked)


def inference_module(table, bits, row_alignment, pooling):
    """Returns FBGEMM's module for a quantized table, and the module's own memory as a matrix of bytes."""
    sparse_type, dim = SparseType.FP8 if bits == "fp8" else SPARSE_TYPES[bits], table.shape[1]
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("table", ROWS, dim, sparse_type, inference.EmbeddingLocation.HOST)],
        device="cpu",
        pooling_mode=inference.PoolingMode[pooling.upper()],
        output_dtype=SparseType.FP32,
        row_alignment=row_alignment,
    )
    module.initialize_weights()
    module.assign_embedding_weights([quantize_embs(table, sparse_type, sparse_type.default_config())])
    stride = inference.rounded_row_size_in_bytes(dim, sparse_type, row_alignment)
    return module, module.weights_host[: ROWS * stride].view(ROWS, stride)


@pytest.mark.x86_rounding
@pytest.mark.parametrize("row_alignment", [1, 16])
@each_width
@each_dim
def test_tbe_rows(bits, dim, row_alignment):
    table = random_table(dim)
    module, theirs = inference_module(table, bits, row_alignment, "none")
    ours = pack(TBE_FORMATS[bits], table, theirs.shape[1])
    unpadded = inference.unpadded_row_size_in_bytes(dim, SPARSE_TYPES[bits])
    assert_equal(ours[:, :unpadded], theirs[:, :unpadded])

    every_row = module(torch.arange(ROWS, dtype=torch.int32), torch.tensor([0, ROWS], dtype=torch.int32))
    assert_equal(unpack(TBE_FORMATS[bits], theirs, dim), every_row)


@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@each_width
@each_dim
def test_lookups_in_tbe_rows(bits, dim, pooling, weighted):
    module, memory = inference_module(torch.randn(ROWS, dim), bits, 16, pooling)
    batch = Batch(pooling, weighted, ROWS)
    with torch.no_grad():
        theirs = module(batch.indices.int(), batch.offsets.int(), batch.weights)
    ours = batch.forward(packed_rows_of(TBE_FORMATS[bits], memory, dim))
    assert_close(ours, theirs, rtol=1e-5, atol=1e-4)  # kern adds up the rows' biases apart from their codes


@each_dim
def test_tbe_fp8_rows_and_lookups(dim):
    table = torch.randn(ROWS, dim) * torch.logspace(-4, 1, ROWS)[:, None]
    module, theirs = inference_module(table, "fp8", 16, "sum")
    assert_equal(pack(TBE_FP8, table, theirs.shape[1])[:, :dim], theirs[:, :dim])
    theirs[:, :dim] = torch.arange(ROWS * dim).view(ROWS, dim)  # every code
    batch = Batch("sum", True, ROWS)
    with torch.no_grad():
        sums = module(batch.indices.int(), batch.offsets.int(), batch.weights)
    assert_close(batch.forward(packed_rows_of(TBE_FP8, theirs, dim)), sums, rtol=1e-5, atol=1e-3)


class Fp8(NamedTuple):
    row_format: int
    exponent_bits: int
    exponent_bias: int
    largest: float


each_fp8 = pytest.mark.parametrize(
    "fp8",
    [
        pytest.param(Fp8(HFP8_E4M3, exponent_bits=4, exponent_bias=15, largest=0.9375), id="e4m3"),
        pytest.param(Fp8(HFP8_E5M2, exponent_bits=5, exponent_bias=31, largest=0.875), id="e5m2"),
    ],
)


def fp8_rows(codes, divisors):
    """Lays rows out as FloatToFP8RowwiseQuantized's source does.

    That operator needs a GPU. Its element conversions also run on a CPU, and supply the codes and values.
    """
    padded_codes = functional.pad(codes, (0, -codes.shape[1] % 4))
    return functional.pad(torch.cat([padded_codes, divisors.view(torch.uint8)], dim=1), (0, 4))


@each_fp8
@pytest.mark.parametrize("dim", [1, 19, 304])
def test_packing_fp8_rows(fp8, dim):
    table = random_table(dim) * 2.0 ** -torch.randint(36, (ROWS, dim))  # down to subnormal codes, and zero
    divisors = torch.tensor(fp8.largest) / (table.abs().amax(dim=1, keepdim=True) + 1e-20)
    codes = fbgemm.FloatToHFP8Quantized(table * divisors, fp8.exponent_bits, fp8.exponent_bias, fp8.largest)
    theirs = fp8_rows(codes, divisors)
    assert_equal(pack(fp8.row_format, table, theirs.shape[1]), theirs)


@each_fp8
def test_unpacking_every_fp8_code(fp8):
    codes, divisors = torch.arange(256).to(torch.uint8).repeat(ROWS, 1), torch.rand(ROWS, 1) + 0.01
    theirs = fbgemm.HFP8QuantizedToFloat(codes, fp8.exponent_bits, fp8.exponent_bias) / divisors
    assert_equal(unpack(fp8.row_format, fp8_rows(codes, divisors), 256), theirs)
