"""FP8, MX4 and blocks, as Python reaches them. The C suites try every value against a reference."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import kern

FP8 = torch.float8_e4m3fn, torch.float8_e5m2
each_fp8 = pytest.mark.parametrize("dtype", FP8, ids=str)


def assert_same(ours, theirs):
    assert ours.dtype == theirs.dtype
    assert_array_equal(ours.float(), theirs.float(), strict=True)


def every_half():
    halves = torch.arange(-(2**15), 2**15).short()
    x = torch.cat([halves.view(dtype).float() for dtype in (torch.float16, torch.bfloat16)])
    return torch.stack([x, x.nextafter(torch.zeros(1)), x.nextafter(x * 2)])


@each_fp8
def test_fp8_has_pytorchs_codes_and_values(dtype):
    x, top = every_half(), torch.finfo(dtype).max
    assert_same(kern.float_quantize(x, dtype=dtype), x.clamp(-top, top).to(dtype))
    in_range = x[x.abs() <= top]  # PyTorch's releases differ on the others
    assert_same(kern.convert(in_range, dtype), in_range.to(dtype))
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert_same(kern.convert(codes, torch.float16), codes.half())
    assert_same(kern.float_dequantize(codes), codes.float())


def test_overflow_can_show():
    x = torch.tensor([464, 465, -1e6])
    assert_array_equal(kern.float_quantize(x, saturate=False).float(), [448, np.nan, np.nan])
    assert_array_equal(kern.float_quantize(x, 1, FP8[1], saturate=False).float(), [448, 448, -np.inf])
    assert_array_equal(kern.float_quantize(x, largest=240).float(), [240, 240, -240])


@each_fp8
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_scales_are_applied_as_in_pytorch(dtype, axis):
    x = torch.randn(5, 7, 70)
    others = [d for d in range(3) if axis is None or d != axis % 3]
    scale = x.abs().amax(others, keepdim=True) / 400
    codes = kern.float_quantize(x, scale.squeeze(), dtype, channel_axis=axis)
    assert_same(codes, (x / scale).to(dtype))
    values = kern.float_dequantize(codes, scale.squeeze(), torch.bfloat16, channel_axis=axis)
    assert_same(values, (codes.float() * scale).bfloat16())


def test_a_loss_scale_multiplies():
    x = torch.randn(100) * 300
    codes = kern.float_quantize(x, 100, torch.float16, scale_multiplies=True)
    assert_same(codes, (x * 100).clamp(-65504, 65504).half())
    assert_same(
        kern.float_dequantize(codes, 100, scale_multiplies=True), codes.float() / torch.tensor([100.0])
    )


@each_fp8
def test_fp8_tensors_may_be_strided_and_may_be_out(dtype):
    x = torch.randn(4, 6)
    out = torch.empty(4, 6, dtype=dtype)
    assert kern.float_quantize(x, dtype=dtype, out=out) is out
    assert_same(kern.float_dequantize(out.t()[::2]), x.to(dtype).float().t()[::2])


def test_numpy_without_ml_dtypes_is_told_so(monkeypatch):
    monkeypatch.delitem(sys.modules, "ml_dtypes", raising=False)
    with pytest.raises(TypeError, match="imports ml_dtypes"):
        kern.float_quantize(np.ones(3, np.float32))


def test_hfp8_is_bytes():
    x = np.float32([0, 1, -3, 1e9])
    codes = kern.float_quantize(x, dtype="uint8", hfp8=(4, 7), largest=240)
    assert_array_equal(codes, np.uint8([0, 0x38, 0xC4, 0x77]), strict=True)
    assert_array_equal(kern.float_dequantize(codes, hfp8=(4, 7)), [0, 1, -3, 240])
    assert_array_equal(kern.pack_rows(x[None, :3], "tbe_fp8"), codes[None, :3])


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_mx4_pads_the_last_dimension(kind):
    x = np.float32([0.25, -1, 2.5, 7, 0.1]) * np.ones((2, 3, 1), np.float32)
    codes = kern.mx4_quantize(kind(x), group_size=4)
    assert codes.shape == (2, 3, kern.mx4_row_bytes(5, group_size=4))
    assert_array_equal(kern.mx4_dequantize(codes, group_size=4, dim=5)[1, 2], [0.5, -1, 3, 6, 0.09375])
    assert_array_equal(kern.mx4_dequantize(codes, group_size=4)[0, 0, 5:], [0, 0, 0])
    as_ocp = kern.mx4_quantize(kind(x), group_size=4, scale="floor", ties="to_even")
    assert_array_equal(kern.mx4_dequantize(as_ocp, group_size=4, dtype="float16")[0, 0, :4], [0, -1, 2, 6])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_blocks_have_their_own_parameters(axis, rng):
    x = rng.standard_normal((5, 8, 9), np.float32)
    shape = list(x.shape)
    shape[axis] = -(-shape[axis] // 4)
    scale, zero_point = rng.uniform(0.1, 1, shape).astype(np.float32), rng.integers(-9, 9, shape, np.int32)
    each_scale, each_zero = (a.take(np.arange(x.shape[axis]) // 4, axis) for a in (scale, zero_point))
    codes = kern.quantize_blocks(
        x, scale, zero_point, "int8", axis=axis, block_size=4, rounding="divide_then_round"
    )
    assert_array_equal(codes, np.rint(x / each_scale) + each_zero)
    values = kern.dequantize_blocks(codes, scale, zero_point, axis=axis, block_size=4)
    assert_array_equal(values, (codes - each_zero).astype(np.float32) * each_scale)


def test_rows_move_between_layouts_and_into_padded_tables(rng):
    x = rng.standard_normal((6, 20), np.float32)
    packed, table = kern.pack_rows(x, "q8_f16"), np.zeros((6, 32), np.uint8)
    kern.repack_rows(packed, "q8_f16", "tbe_q8", out=table[:, :24])
    assert_array_equal(table, np.pad(np.roll(packed, 4, 1), [(0, 0), (0, 8)]))
    assert_array_equal(kern.unpack_rows(table, "tbe_q8", dim=20), kern.unpack_rows(packed, "q8_f16"))


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kern.quantize(X, 1.0, 0, FP8[0]), "float_quantize"),
        (lambda: kern.float_quantize(X, 0.0), "scale must be positive"),
        (lambda: kern.float_quantize(X, torch.ones(3), channel_axis=0), "scale must have 2 elements"),
        (lambda: kern.float_quantize(X, torch.ones(2)), "scale must have 1 elements"),
        (lambda: kern.float_quantize(X, dtype="uint8"), "exponent_bits"),
        (lambda: kern.float_quantize(X, largest=0), "largest must be positive"),
        (lambda: kern.mx4_quantize(X, group_size=0), "group_size"),
        (lambda: kern.mx4_quantize(X[0, 0]), "at least one dimension"),
        (lambda: kern.mx4_dequantize(X.byte()), "rows of 4 bytes"),
        (
            lambda: kern.quantize_blocks(X, torch.ones(4, 1), 0, axis=1, block_size=2),
            "scale must have the shape",
        ),
        (lambda: kern.quantize_blocks(X, X, 0, axis=1, block_size=0), "block_size"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
