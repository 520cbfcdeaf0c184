"""The quantize operators, MX4, and the codec of quantized communication."""

import os
from unittest import mock

import torch
from fbgemm_gpu import quantize_utils
from fbgemm_gpu.quantize_comm import QuantizedCommCodec
from fbgemm_gpu.quantize_utils import RoundingMode
from fbgemm_gpu.split_embedding_configs import SparseType
from harness import workflow

ops = torch.ops.fbgemm
FLOATS = SparseType.FP32, SparseType.FP16


def table(rows=300, dim=48):
    """Rows of many magnitudes, some constant, and some with ties."""
    x = torch.randn(rows, dim) * torch.logspace(-6, 2, rows)[:, None] + torch.randn(rows, 1).round()
    x[::10], x[1::10] = x[::10, :1], x[1::10].bfloat16()
    # At 1.75 times a power of two, FBGEMM's MX4 on a CPU rounds a logarithm, and so differs from its GPU's.
    return x.where(x.frexp().mantissa.abs() != 0.875, x * 1.01)


def bits(x):
    """The harness then demands equal bits."""
    return x.contiguous().view(torch.uint8).clone()


@workflow(cases={f"{n}_bits": {"bit_rate": n} for n in (8, 4, 2)}, x86_only=True)
def n_bit_rows(bit_rate):
    x = table()
    packed = ops.FloatToFusedNBitRowwiseQuantizedSBHalf(x, bit_rate)
    return [
        packed,
        ops.HalfToFusedNBitRowwiseQuantizedSBHalf(x.half(), bit_rate),
        [ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(y, bit_rate) for y in (x, x.half(), x[:0])],
        bits(ops.FusedNBitRowwiseQuantizedSBHalfToFloat(packed, bit_rate)),
        bits(ops.FusedNBitRowwiseQuantizedSBHalfToHalf(packed, bit_rate)),
        [
            bits(ops.FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(packed, bit_rate, t.as_int()))
            for t in FLOATS
        ],
    ]


@workflow(x86_only=True)
def byte_rows():
    x = table(dim=37).abs().add(1e-3).view(3, 100, 37)
    packed = ops.FloatToFused8BitRowwiseQuantized(x)
    header_last = ops.FloatToFusedNBitRowwiseQuantizedSBHalf(table(), 8)
    return [
        packed,
        ops.HalfToFused8BitRowwiseQuantized(x.half()),
        ops.FloatOrHalfToFused8BitRowwiseQuantized(x),
        bits(ops.Fused8BitRowwiseQuantizedToFloat(packed)),
        bits(ops.Fused8BitRowwiseQuantizedToHalf(packed)),
        [bits(ops.Fused8BitRowwiseQuantizedToFloatOrHalf(packed, t.as_int())) for t in FLOATS],
        ops.Fused8BitRowwiseQuantizedToFloatOrHalf(header_last.roll(4, 1), 0, False, False),
    ]


def every_half():
    """All finite values of f16 and of bf16, with their neighbours in f32."""
    halves = torch.arange(-(2**15), 2**15).short()
    x = torch.cat([halves.view(dtype).float() for dtype in (torch.float16, torch.bfloat16)])
    x = x[x.isfinite()]
    return torch.stack([x, x.nextafter(torch.zeros(1)), x.nextafter(x * 2)])


@workflow(
    cases={
        "tables": {"ebits": 4, "bias": 7, "top": 240},
        "forward": {"ebits": 4, "bias": 15, "top": 0.9375},
        "backward": {"ebits": 5, "bias": 31, "top": 0.875},
    }
)
def hfp8(ebits, bias, top):
    codes = torch.arange(256, dtype=torch.uint8)[None]
    return ops.FloatToHFP8Quantized(every_half(), ebits, bias, top), bits(
        ops.HFP8QuantizedToFloat(codes, ebits, bias)
    )


@workflow
def bfloat16_rounds_ties_away():
    narrow = ops.FloatToBfloat16Quantized(every_half())
    return bits(narrow), bits(ops.Bfloat16QuantizedToFloat(narrow))


@workflow(cases={mode: {"mode": RoundingMode[mode]} for mode in ("nearest", "floor", "even", "ceil")})
def mx4(mode):
    x, results = table(dim=80), []
    x[5] = 0
    for group_size in 2, 8, 16, 32, 64:
        codes = quantize_utils.fp32_to_mx4(x, group_size, rounding_mode=mode)
        values = quantize_utils.mx4_to_fp32(codes, group_size)
        narrow = quantize_utils.mx4_to_float(codes, group_size, output_dtype=SparseType.BF16)
        results += codes, bits(values + 0), bits(narrow + 0)  # FBGEMM reads the code of -0 as +0
    return results


CODECS = {
    "fp32": {"comm_precision": SparseType.FP32},
    "fp16": {"comm_precision": SparseType.FP16},
    "fp16_scaled": {"comm_precision": SparseType.FP16, "loss_scale": 512.0},
    "bf16_scaled": {"comm_precision": SparseType.BF16, "loss_scale": 128.0},
    "fp8": {"comm_precision": SparseType.FP8},
    "int8": {"comm_precision": SparseType.INT8, "loss_scale": 8.0},
    "mx4": {"comm_precision": SparseType.MX4},
    "mx4_options": {
        "comm_precision": SparseType.MX4,
        "row_dim": 16,
        "rounding_mode": RoundingMode.ceil,
        "output_dtype": SparseType.BF16,
    },
}


@workflow(cases=CODECS, x86_only=True)
def codec(**options):
    codec, x = QuantizedCommCodec(**options), table(dim=64)
    ctx = codec.create_context()
    codes = codec.encode(x, ctx)
    assert codes.numel() == codec.calc_quantized_size(x.numel(), ctx) and codes.dtype == codec.quantized_dtype
    padded = codec.padded_size(x[:, :40], [32, 40, 1], 1, ctx), codec.padded_size(x[0], [64], 0, ctx)
    return bits(codes), codec.decode(codes, ctx), padded, repr(ctx)


@workflow
def codec_passes_gradients():
    """TorchRec's compiled collectives differentiate through a codec."""
    codec, x = QuantizedCommCodec(SparseType.FP16, 4.0), torch.tensor([1.0, -3.0, 1e5], requires_grad=True)
    codec.decode(codec.encode(x)).backward(torch.tensor([1.0, 2.0, 3.0]))
    return x.grad


def fp8_rows_from_their_parts(is_fwd, row_dim):
    """FBGEMM packs FP8 rows only on a GPU, from the conversion that it also has on a CPU."""
    ebits, bias, top = (4, 15, 0.9375) if is_fwd else (5, 31, 0.875)
    x = table(dim=row_dim)
    factors = torch.tensor(top) / (x.abs().amax(1, keepdim=True) + 1e-20)
    codes = ops.FloatToHFP8Quantized(x * factors, ebits, bias, top)
    rows = torch.cat([codes, codes.new_zeros(len(x), -row_dim % 4), bits(factors), bits(factors * 0)], 1)
    return rows.view(-1), bits((ops.HFP8QuantizedToFloat(codes, ebits, bias) / factors).view(-1))


@workflow(
    cases={"forward": {"is_fwd": True, "row_dim": 32}, "backward": {"is_fwd": False, "row_dim": 6}},
    reference=fp8_rows_from_their_parts,
)
def codec_of_fp8_rows(is_fwd, row_dim):
    codec = QuantizedCommCodec(SparseType.FP8, row_dim=row_dim, is_fwd=is_fwd)
    ctx = codec.create_context()
    codes = codec.encode(table(dim=row_dim).view(-1), ctx)
    return codes, bits(codec.decode(codes, ctx))


@workflow(cases={"unpadded": {"setting": "0"}, "padded": {"setting": "1"}})
def sizes_of_fp8_rows(setting):
    codec = QuantizedCommCodec(SparseType.FP8, row_dim=6)
    ctx = codec.create_context()
    with mock.patch.dict(os.environ, TORCHREC_ENABLE_FP8_ROWWISE_PADDING=setting):
        return (
            codec.padded_size(torch.empty(2, 8), [8, 12], 0, ctx),
            repr(ctx),
            codec.calc_quantized_size(18, ctx),
        )
