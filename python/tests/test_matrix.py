"""Transposes and products, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kern


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float32", "float64", "complex64"])
def test_transpose(kind, dtype, rng):
    x = rng.integers(0, 2 if dtype == "bool" else 100, (37, 70)).astype(dtype)
    result = np.asarray(kern.transpose(kind(x)))
    assert result.dtype == dtype and result.flags.c_contiguous
    assert_array_equal(result, x.T)


@pytest.mark.parametrize("a_order", "CF")
@pytest.mark.parametrize("b_order", "CF")
def test_gemm(kind, a_order, b_order, rng):
    a = rng.standard_normal((7, 12), np.float32).copy(a_order)[1:, :9]
    b = rng.standard_normal((9, 5), np.float32).copy(b_order)
    try:
        product = kern.gemm(kind(a), kind(b))
    except NotImplementedError as error:
        assert "OpenBLAS" in str(error)
        pytest.skip(str(error))
    assert_allclose(np.asarray(product), a @ b, atol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(20,), (3, 20), (2, 3, 20), (0, 20)])
def test_float_weights(kind, order, shape, rng):
    x, w, bias = (rng.standard_normal(s, np.float32) for s in (shape, (7, 20), 7))
    weights = kern.PackedWeights(kind(w.copy(order)), dtype="float16")
    y = kern.linear(kind(x), weights, kind(bias), activation="relu")
    assert_allclose(np.asarray(y), np.maximum(x @ w.astype(np.float16).T + bias, 0), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("gelu", [-0.04550026, 0.8413447]),
        ("gelu_tanh", [-0.04540231, 0.841192]),
        ("silu", [-0.2384058, 0.7310586]),
    ],
)
def test_smooth_activations(activation, expected):
    weights = kern.PackedWeights(np.array([[-2], [1]], np.float32))
    assert_allclose(kern.linear(np.ones(1, np.float32), weights, activation=activation), expected, rtol=2e-6)


def test_codes(kind, rng):
    x, w = rng.integers(0, 256, (5, 40), np.uint8), rng.integers(-128, 128, (6, 40), np.int8)
    scales, bias = rng.uniform(0.001, 0.002, 6).astype(np.float32), np.arange(6, dtype=np.int32)
    sums = (x.astype(np.int32) - 3) @ (w.astype(np.int32) + 2).T
    weights = kern.PackedWeights(kind(w), kind(scales), -2)
    assert_array_equal(
        np.asarray(kern.linear(kind(x), weights, kind(bias), zero_point=3, dtype="int32")), sums + bias
    )
    y = kern.linear(kind(x), weights, scale=np.float32(0.5), zero_point=3)
    assert_allclose(np.asarray(y), sums * scales * 0.5, rtol=1e-6)
    q = kern.linear(
        kind(x), weights, scale=0.5, zero_point=3, dtype="uint8", output_scale=2, output_zero_point=99
    )
    assert_allclose(np.asarray(q), np.clip(sums * scales / 4 + 99, 0, 255), atol=0.501)


def test_dynamic_quantization(rng):
    x, w = rng.standard_normal((4, 64), np.float32), rng.standard_normal((8, 64), np.float32)
    weights = kern.PackedWeights(*kern.quantize_dynamic(w, "int8", channel_axis=0))
    assert_allclose(kern.linear(x, weights), x @ w.T, atol=0.3)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: kern.transpose(np.zeros((2, 2), np.complex128)), TypeError, "x must hold numbers"),
        (lambda: kern.gemm(X, X), ValueError, "a has 3 columns, but b has 2 rows"),
        (lambda: kern.gemm(X.astype(np.int8), X.T), TypeError, "a must be float32, .* not int8"),
        (lambda: kern.linear(X, X), TypeError, "weights must be PackedWeights"),
        (lambda: kern.linear(X.T, kern.PackedWeights(X)), ValueError, "3 inputs, not 2"),
        (lambda: kern.linear(X[0, 0], kern.PackedWeights(X)), ValueError, "3 inputs, not 0"),
        (lambda: kern.linear(X, kern.PackedWeights(X), X[0]), ValueError, "bias must have 2 elements"),
        (lambda: kern.linear(X, kern.PackedWeights(X), dtype="uint8"), ValueError, "output_scale is needed"),
        (lambda: kern.PackedWeights(X.astype(np.int8), X[0]), ValueError, "scale must have 2 elements"),
        (lambda: kern.PackedWeights(X * 1e9, dtype="float16"), kern.OutOfRangeError, "f16 cannot hold"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
