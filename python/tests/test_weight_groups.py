"""PackedWeights in groups. tests/peers compares ONNX and GGUF with their own libraries."""

import pickle

import numpy as np
import pytest
import torch

import kern

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("bits", "group_size", "symmetric", "limit"),
    [(4, None, False, 0.072), (4, 128, True, 0.1), (8, 64, False, 0.0055), (8, 32, True, 0.005)],
)
def test_floats_are_quantized_in_groups(bits, group_size, symmetric, limit):
    w, x = normal(50, 300), normal(2, 3, 300)
    packed = kern.PackedWeights(w, bits=bits, group_size=group_size, symmetric=symmetric)
    assert (packed.shape, packed.bits, packed.group_size) == ((50, 300), bits, group_size or 32)
    values = packed.unpack()
    assert relative_error(values, w) < limit
    assert relative_error(kern.linear(x, packed), x @ values.T) < 0.008

    codes, scales, zero_points = packed.unpack_codes()
    group = np.arange(300) // packed.group_size
    assert codes.max() == 2**bits - 1
    np.testing.assert_array_equal((codes - zero_points[:, group]) * scales[:, group], values)

    by_columns = torch.from_numpy(w.T.copy()).T
    same = kern.PackedWeights(by_columns, bits=bits, group_size=group_size, symmetric=symmetric)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(same)).data, packed.data)


def gptq_layer(bits, group_size, inputs=640, outputs=24):
    """Random tensors, in the order that from_gptq() takes them, with the inputs in order."""
    groups = 1 if group_size == -1 else -(-inputs // group_size)
    qweight = RNG.integers(-(2**31), 2**31, (inputs * bits // 32, outputs), np.int32)
    zero_points = RNG.integers(0, 2**bits - 1, (groups, outputs * bits // 32, 32 // bits))
    qzeros = (zero_points << np.arange(0, 32, bits)).sum(-1).astype(np.int32)
    g_idx = np.arange(inputs) // (inputs if group_size == -1 else group_size)
    return qweight, normal(groups, outputs).astype(np.float16), qzeros, g_idx


def fields(words, bits):
    """Splits the words along the last axis."""
    parts = words[..., None] >> np.arange(0, 32, bits) & (2**bits - 1)
    return parts.reshape(len(words), -1)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize("checkpoint_format", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(("bits", "group_size"), [(4, 32), (4, 96), (8, 128), (4, -1), (8, 512), (4, 320)])
def test_gptq_matches_an_unpacking_in_numpy(bits, group_size, checkpoint_format, act_order):
    qweight, scales, qzeros, g_idx = gptq_layer(bits, group_size)
    if act_order:
        g_idx = RNG.permutation(g_idx)
    zero_points = fields(qzeros, bits) + (checkpoint_format == "gptq")
    expected = ((fields(qweight.T, bits) - zero_points[g_idx].T) * scales[g_idx].T.astype(float)).astype(
        np.float32
    )

    config = {"bits": bits, "group_size": group_size, "checkpoint_format": checkpoint_format}
    packed = kern.PackedWeights.from_gptq(qweight, scales, qzeros, g_idx, **config)
    np.testing.assert_array_equal(packed.unpack(), expected)
    x = normal(3, 640)
    assert relative_error(kern.linear(x, packed), x @ expected.T) < 0.012

    tensors = map(torch.from_numpy, (qweight, scales, qzeros, g_idx)[: 3 + act_order])
    np.testing.assert_array_equal(kern.PackedWeights.from_gptq(*tensors, **config).data, packed.data)


def test_onnx_and_gguf_blocks_are_taken_as_they_are():
    codes = np.full((1, 1, 16), 0x1F, np.uint8)
    scale = torch.tensor([-2], dtype=torch.bfloat16)
    for zero_point, first_two in [
        (None, [-14, 14]),
        (np.uint8([3]), [-24, 4]),
        (np.float32([0.5]), [-29, -1]),
    ]:
        packed = kern.PackedWeights.from_onnx(codes, scale, zero_point, inputs=31, bits=4, group_size=32)
        assert packed.unpack().tolist() == [(first_two * 16)[:31]]
    block = np.append(np.float16([-2]).view(np.uint8), codes)
    assert kern.PackedWeights.from_gguf(block[None], "Q4_0").unpack().tolist() == [[-14] * 16 + [14] * 16]


def from_onnx(codes=(2, 2, 16), scales=(2, 2), zero_points=None, scale=1.0, **changes):
    arrays = np.zeros(codes, np.uint8), np.full(scales, scale, np.float32), zero_points
    return kern.PackedWeights.from_onnx(*arrays, **{"inputs": 64, "bits": 4, "group_size": 32, **changes})


def test_a_zero_point_that_gptqs_first_format_cannot_hold():
    qweight, scales, qzeros, _ = gptq_layer(4, 128)
    qzeros[1, 2] = 0x77777077 - 0x11111111  # the 0 borrows from the next field
    with pytest.raises(kern.OutOfRangeError, match=r"output 18 and group 1.*gptq_v2"):
        kern.PackedWeights.from_gptq(qweight, scales, qzeros, bits=4, group_size=128)
    packed = kern.PackedWeights.from_gptq(
        qweight, scales, qzeros + 0x11111111, bits=4, group_size=128, checkpoint_format="gptq_v2"
    )
    steps = fields(qweight.T, 4)[18:20, 128:256] - [[0], [7]]
    np.testing.assert_array_equal(
        packed.unpack()[18:20, 128:256], steps * scales[1, 18:20, None].astype(float)
    )


def from_gptq(**changes):
    arguments = dict(zip(("qweight", "scales", "qzeros", "g_idx"), gptq_layer(4, 128), strict=True))
    return kern.PackedWeights.from_gptq(**{**arguments, "bits": 4, "group_size": 128, **changes})


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kern.PackedWeights(normal(2, 9), bits=3), ValueError, "bits must be 4 or 8, not 3"),
        (lambda: kern.PackedWeights(normal(2, 9), bits=0), ValueError, "not 0"),
        (lambda: kern.PackedWeights(normal(2, 9), bits=4, group_size=16), ValueError, "multiple of 32"),
        (lambda: kern.PackedWeights(normal(2, 9), group_size=32), ValueError, "need bits"),
        (lambda: kern.PackedWeights(normal(2, 9), 0.1, bits=4), ValueError, "chooses the scales"),
        (lambda: kern.PackedWeights(np.ones((2, 9), np.int8), bits=8), ValueError, "needs float weights"),
        (lambda: kern.PackedWeights(np.float32([[0, np.nan]]), bits=4), ValueError, "output 0 and input 1"),
        (lambda: from_onnx(inputs=65), ValueError, "codes must have 2 rows of 48 elements, but has 2 of 32"),
        (lambda: from_onnx(bits=8), ValueError, "codes must have"),
        (lambda: from_onnx(group_size=0), ValueError, "group_size must be"),
        (lambda: from_onnx(scales=(4, 1)), ValueError, "scales must have 2 rows"),
        (lambda: from_onnx(scale=np.inf), ValueError, "scales must be finite"),
        (lambda: from_onnx(zero_points=np.zeros(4, np.uint8)), ValueError, "zero_points must have"),
        (lambda: from_onnx(zero_points=np.zeros(4, np.int32)), ValueError, "uint8 or a float"),
        (lambda: kern.PackedWeights.from_gguf(np.zeros((2, 18), np.uint8), "Q4_K"), ValueError, "Q4_K"),
        (lambda: kern.PackedWeights.from_gguf(np.zeros((2, 18), np.uint8), "Q8_0"), ValueError, "34 bytes"),
        (lambda: from_gptq(bits=3), ValueError, "bits must be 4 or 8"),
        (lambda: from_gptq(bits=8), ValueError, "qweight must have 160 rows"),
        (lambda: from_gptq(group_size=64, g_idx=None), ValueError, "scales must have 10 rows"),
        (lambda: from_gptq(group_size=-1), ValueError, "scales must have 1 rows"),
        (lambda: from_gptq(g_idx=np.zeros(640, int)), ValueError, "g_idx must give 128 inputs"),
        (lambda: from_gptq(g_idx=[0]), TypeError, "g_idx"),
        (lambda: from_gptq(checkpoint_format="marlin"), ValueError, "marlin"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
