"""Dense layers, fake quantization, requantizing, converting, Zipf and memory, against NumPy and PyTorch."""

import gc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import kern


@pytest.fixture
def x(rng):
    return rng.standard_normal((5, 3, 8), np.float32)


@pytest.mark.parametrize("axis", [None, 1])
def test_fake_quantize_is_a_round_trip(kind, x, axis):
    scale, zero_point = (0.25, 3) if axis is None else (np.float32([0.1, 0.25, 1]), np.int32([3, 0, 7]))
    options = {"channel_axis": axis, "code_range": (0, 7), "rounding": "divide_then_round"}
    codes = kern.quantize(x, scale, zero_point, **options)
    expected = kern.dequantize(codes, scale, zero_point, channel_axis=axis)
    assert_array_equal(np.asarray(kern.fake_quantize(kind(x), scale, zero_point, **options)), expected)
    unclamped = np.rint(x / np.float32(scale).reshape(-1, 1)) + np.reshape(zero_point, (-1, 1))
    gradient = kern.fake_quantize_backward(kind(x), kind(x + 9), scale, zero_point, **options)
    assert_array_equal(np.asarray(gradient), np.where(unclamped == codes, x + 9, 0))


@pytest.mark.parametrize("per_column", [False, True])
def test_requantize(kind, rng, per_column):
    def integers(*shape):
        return rng.integers(-99, 99, shape, np.int32)

    sums, row_sums, bias, float_bias = integers(2, 3, 5), integers(2, 3), integers(5), np.float32(integers(5))
    multiplier, zero = (
        (np.float32(2.0) ** -np.float32([4, 5, 6, 7, 8]), integers(5))
        if per_column
        else (np.float32(1 / 16), np.int32(3))
    )
    arrays = {"row_sums": kind(row_sums), "bias": kind(bias), "float_bias": kind(float_bias)}
    codes = kern.requantize(
        kind(sums),
        multiplier,
        2,
        "int8",
        code_range=(2, 20),
        weight_zero_point=zero,
        float_bias_scale=4,
        **arrays,
    )
    exact = (sums + bias - row_sums[..., None] * zero + 4 * float_bias) * multiplier
    assert_array_equal(np.asarray(codes), (np.rint(exact) + 2).clip(2, 20).astype(np.int8), strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_convert(x, dtype):
    x = torch.from_numpy(x)
    assert torch.equal(narrow := kern.convert(x, dtype), x.to(dtype))
    assert torch.equal(kern.convert(narrow, "float32"), narrow.float())


def test_a_scale_can_be_a_power_of_two(x):
    observer = kern.Observer()
    observer.observe(x)
    expected = 2.0 ** np.ceil(np.log2(kern.quantize_dynamic(x)[1]))
    assert kern.choose_qparams(x.min(), x.max(), power_of_two=True)[0] == expected
    assert kern.quantize_dynamic(x, power_of_two=True)[1] == expected
    assert observer.qparams(power_of_two=True)[0] == expected


def test_activate_and_its_backward(kind, x):
    bias = x[0, 0]
    y = np.asarray(kern.activate(kind(x), "relu", kind(bias)))
    assert_array_equal(y, np.maximum(x + bias, 0))
    of_x, of_bias = kern.activate_backward(kind(y), kind(x), "relu", bias_gradient=True)
    assert_array_equal(np.asarray(of_x), np.where(y > 0, x, 0))
    assert_allclose(np.asarray(of_bias), np.where(y > 0, x, 0).sum((0, 1)), atol=1e-5)
    for shape in (0, 4), (4, 0):
        empty = np.zeros(shape, np.float32)
        assert kern.activate(empty, "gelu", np.ones(shape[1], np.float32)).shape == shape
        assert_array_equal(
            kern.activate_backward(empty, empty, "relu", bias_gradient=True)[1], np.zeros(shape[1])
        )


def test_the_loss_and_the_sigmoid(kind, x, rng):
    labels, chances = rng.random(x.shape, np.float32), 1 / (1 + np.exp(-x.astype(np.float64)))
    loss, gradient = kern.logistic_loss(kind(x), kind(labels), gradient=True)
    assert_allclose(
        np.asarray(loss), -(labels * np.log(chances) + (1 - labels) * np.log1p(-chances)).mean(), 1e-6
    )
    assert_allclose(np.asarray(gradient), (chances - labels) / x.size, atol=1e-8)
    assert_allclose(np.asarray(kern.sigmoid(kind(x))), chances, 1e-6)
    assert kern.logistic_loss(x, labels) == (np.asarray(loss), None)


def test_dense_update_is_pytorchs_adam(kind, x):
    weights, optimizer = x[0].copy(), kern.Optimizer("adam")
    parameter = torch.tensor(weights, requires_grad=True)
    theirs = torch.optim.Adam([parameter], 0.1)
    table = kern.Table(kind(weights), momentum=kind(weights * 0), variance=kind(weights * 0))
    for step in 1, 2, 3:
        parameter.grad = torch.tensor(x[step])
        theirs.step()
        kern.dense_update(table, kind(x[step]), 0.1, optimizer, step=step)
    assert_allclose(weights, parameter.detach(), atol=1e-5)
    before = weights.copy()
    with pytest.raises(kern.OutOfRangeError):
        kern.dense_update(weights, x[1] * np.float32("inf"), 0.1)
    assert_array_equal(weights, before)


def test_zipf():
    drawn = kern.zipf(2, 20_000, seed=5)
    assert_allclose(
        np.bincount(drawn.clip(max=4))[1:4] / 20_000, 6 / np.pi**2 / np.array([1, 4, 9]), atol=0.01
    )
    rest = kern.zipf(2, 100, torch.int32, rows=3, seed=5, first=900)
    assert_array_equal(rest, ((drawn[900:1000] - 1) % 3).astype(np.int32), strict=True)
    assert (kern.zipf(2, 100) != drawn[:100]).any()


@pytest.mark.parametrize("options", [{}, {"huge_pages": False}, {"pinned_for": "cpu"}])
def test_empty_is_aligned_and_outlives_its_array(options):
    array = kern.empty((1 << 19, 2), np.float32, **options)
    assert array.ctypes.data % (64 if options == {"huge_pages": False} else 2 << 20) == 0
    tensor = torch.from_numpy(array[1:]).fill_(2)
    del array
    gc.collect()
    assert tensor.sum() == 2 * tensor.numel()
    assert kern.empty(0, "int64", **options).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: kern.activate(x.astype(np.float16), "relu"), TypeError, "x must be float32"),
        (lambda x: kern.activate(x, "tanh"), ValueError, "activation must be"),
        (lambda x: kern.activate(x, "relu", x[0, :5]), ValueError, "bias must have 6"),
        (lambda x: kern.activate_backward(x, x, "gelu"), NotImplementedError, "need their input"),
        (lambda x: kern.activate_backward(x, x.T, "relu"), ValueError, r"shape \(4, 6\), not \(6, 4\)"),
        (lambda x: kern.interact(x, 4), ValueError, "6 columns of x are not 4 features"),
        (lambda x: kern.interact(x, 0), ValueError, "not 0 features"),
        (lambda x: kern.interact(x, 3, order="left"), ValueError, "order must be"),
        (lambda x: kern.interact_backward(x, x, 3), ValueError, r"shape \(4, 5\)"),
        (lambda x: kern.logistic_loss(x, x.ravel()), ValueError, "labels must have the shape"),
        (lambda x: kern.logistic_loss(x, x + 1), kern.OutOfRangeError, "label"),
        (lambda x: kern.fake_quantize(x, 0, 0), ValueError, "scale"),
        (lambda x: kern.fake_quantize_backward(x, x.astype(np.float16), 1, 0), TypeError, "gradient must be"),
        (lambda x: kern.requantize(x, 1, 0), TypeError, "sums must be int32"),
        (lambda x: kern.requantize(np.int32(x), "1", 0), TypeError, "multiplier"),
        (lambda x: kern.requantize(np.int32(x), 1, 0, weight_zero_point=1), ValueError, "row_sums"),
        (lambda x: kern.requantize(np.int32(x), 1, 0, float_bias_scale=0), ValueError, "float_bias_scale"),
        (lambda x: kern.convert(x, "int8"), ValueError, "type"),
        (lambda x: kern.dense_update(x, x[1:].copy(), 0.1), ValueError, "gradient"),
        (lambda x: kern.zipf(1, 5), ValueError, "exponent"),
        (lambda x: kern.zipf(2, 5, rows=0), ValueError, "rows must be positive"),
        (lambda x: kern.empty((-1, -1)), ValueError, "negative"),
        (lambda x: kern.empty(3, object), TypeError, "numbers"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((4, 6), np.float32))
