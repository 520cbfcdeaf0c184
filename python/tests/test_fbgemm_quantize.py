"""The quantize operators of torch.ops.fbgemm and the codec, under PyTorch's machinery and on bad input.

tests/torchrec/workflows_quantize.py compares their results with FBGEMM's.
"""

import pytest
import torch

import kern
import kern.fbgemm
from kern.fbgemm._comm import QuantizedCommCodec
from kern.fbgemm._conversions import fp32_to_mx4, mx4_to_float
from kern.fbgemm._types import RoundingMode, SparseType

kern.fbgemm.install()
ops = torch.ops.fbgemm

X = torch.linspace(-1, 1, 24).view(3, 8)


def packed(format):
    return kern.pack_rows(X, format)


CALLS = {
    "FloatToFused8BitRowwiseQuantized": (X.view(2, 4, 3),),
    "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf": (X.half(), 2),
    "FloatToFP8RowwiseQuantized": (X[:, :5], False),
    "Fused8BitRowwiseQuantizedToBfloat16": (packed("q8")[None],),
    "Fused8BitRowwiseQuantizedToFloatOrHalf": (packed("tbe_q8"), 1, False, False),
    "FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf": (packed("q4"), 4),
    "FusedNBitRowwiseQuantizedSBHalfFrontToFloatOrHalf": (packed("tbe_q2"), 2, 5),
    "FP8RowwiseQuantizedToFloat": (packed("hfp8_e4m3"), True),
    "FloatToHFP8Quantized": (X.t(), 4, 7, 240.0),
    "HFP8QuantizedToFloat": (packed("tbe_fp8"), 4, 7),
    "FloatToBfloat16Quantized": (X,),
    "Bfloat16QuantizedToFloat": (X.bfloat16(),),
    "kern_narrow": (X, torch.float16, 8.0),
    "kern_widen": (X.half(), 8.0),
    "kern_to_mx4": (X, 6, "ceil"),
    "kern_from_mx4": (kern.mx4_quantize(X), 32, torch.bfloat16),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_fake_has_the_results_shape_and_type(name):
    operator, (x, *others) = getattr(ops, name), CALLS[name]
    real, fake = operator(x, *others), operator(x.to("meta"), *others)
    assert (fake.shape, fake.stride(), fake.dtype) == (real.shape, real.stride(), real.dtype)


def test_rows_with_their_header_first_are_read():
    values = ops.FusedNBitRowwiseQuantizedSBHalfFrontToFloatOrHalf(packed("tbe_q4"), 4, 0)
    assert torch.equal(values, kern.unpack_rows(packed("q4"), "q4"))


def test_codecs_compile_to_one_graph():
    codecs = [
        QuantizedCommCodec(SparseType(name), row_dim=8 if name == "fp8" else None)
        for name in ("fp16", "fp8", "int8", "mx4")
    ]

    def exchange(x):
        contexts = [codec.create_context() for codec in codecs]
        return [codec.decode(codec.encode(x, ctx), ctx) for codec, ctx in zip(codecs, contexts, strict=True)]

    x = torch.randn(64)
    torch.testing.assert_close(
        torch.compile(exchange, fullgraph=True, backend="eager")(x), exchange(x), rtol=0, atol=0
    )


def test_a_loss_scale_keeps_small_values():
    codec, x = QuantizedCommCodec(SparseType.FP16, loss_scale=2.0**16), torch.tensor([3e-9])
    torch.testing.assert_close(codec.decode(codec.encode(x)), x, rtol=1e-3, atol=0)


def test_options_that_fbgemm_ignores_are_reported(caplog):
    QuantizedCommCodec(SparseType.INT8, loss_scale=2.0, row_dim=8)
    assert [message.split()[0] for message in caplog.messages] == ["loss_scale", "row_dim"]


INT8 = QuantizedCommCodec(SparseType.INT8)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: QuantizedCommCodec(SparseType.MX4, rounding_mode=RoundingMode.stochastic),
            NotImplementedError,
            "stochastic",
        ),
        (lambda: fp32_to_mx4(X, stochastic_casting=True), NotImplementedError, "stochastic_casting"),
        (lambda: fp32_to_mx4(X, ebits=3, mbits=0), NotImplementedError, "ebits=3"),
        (
            lambda: ops.Fused8BitRowwiseQuantizedToFloatOrHalf(packed("q8"), 0, False),
            NotImplementedError,
            "scale_bias_last",
        ),
        (lambda: mx4_to_float(X, output_dtype=SparseType.FP16), ValueError, "output_dtype"),
        (lambda: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(X, 3), ValueError, "bit_rate"),
        (lambda: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(X[:, :5], 4), ValueError, "5 columns"),
        (lambda: ops.FP8RowwiseQuantizedToFloat(packed("hfp8_e4m3"), True, 2), ValueError, "output_dtype"),
        (lambda: QuantizedCommCodec(SparseType.INT4), ValueError, "comm_precision"),
        (lambda: INT8.calc_quantized_size(33), RuntimeError, "multiple of the 32"),
        (lambda: INT8.decode(X), TypeError, "torch.uint8"),
        (lambda: INT8.encode(torch.full((32,), torch.nan)), kern.OutOfRangeError, "nan"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(call, error, words):
    with pytest.raises(error, match=words):
        call()
