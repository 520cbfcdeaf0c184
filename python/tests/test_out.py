"""The argument `out`, on every function of each family that has one."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import kern

X = np.random.default_rng(1).standard_normal((4, 6), np.float32)
SCALES, INDICES, OFFSETS = (
    np.float32([0.1, 0.2, 0.3, 0.4]),
    np.array([3, 0, 0, 2, 1]),
    np.array([0, 1, 3, 3, 5]),
)
WEIGHTS = kern.PackedWeights(X)
IMAGE = (X[None] * 30).astype(np.int8)


def gemm(a, b, **options):
    try:
        return kern.gemm(a, b, **options)
    except NotImplementedError as error:
        pytest.skip(str(error))


# Each takes the means to make an array of some kind, and `out`.
CALLS = {
    "min_max": lambda k, out: kern.min_max(k(X), channel_axis=1, out=out),
    "choose_qparams": lambda k, out: kern.choose_qparams(k(-SCALES), k(SCALES), out=out),
    "quantize": lambda k, out: kern.quantize(k(X), k(SCALES), 0, "int8", channel_axis=0, out=out),
    "dequantize": lambda k, out: kern.dequantize(k(X.astype(np.int8)), 0.5, 1, out=out),
    "quantize_dynamic": lambda k, out: kern.quantize_dynamic(k(X), channel_axis=0, out=out),
    "fake_quantize": lambda k, out: kern.fake_quantize(k(X), 0.1, 3, out=out),
    "fake_quantize_backward": lambda k, out: kern.fake_quantize_backward(k(X), k(-X), 0.1, 3, out=out),
    "requantize": lambda k, out: kern.requantize(k((X * 99).astype(np.int32)), 0.5, 128, out=out),
    "convert": lambda k, out: kern.convert(k(X), "float16", out=out),
    "float_quantize": lambda k, out: kern.float_quantize(k(X), 0.5, "float16", out=out),
    "float_dequantize": lambda k, out: kern.float_dequantize(k(X.astype(np.float16)), 0.5, out=out),
    "mx4_quantize": lambda k, out: kern.mx4_quantize(k(X), out=out),
    "mx4_dequantize": lambda k, out: kern.mx4_dequantize(kern.mx4_quantize(k(X)), out=out),
    "quantize_blocks": lambda k, out: kern.quantize_blocks(
        k(X), k(X * X + 1), 0, axis=0, block_size=1, out=out
    ),
    "transpose": lambda k, out: kern.transpose(k(X), out=out),
    "gemm": lambda k, out: gemm(k(X), k(X.T), out=out),
    "linear": lambda k, out: kern.linear(k(X), WEIGHTS, out=out),
    "conv": lambda k, out: kern.conv(k(X[None]), kern.PackedWeights(IMAGE[0], 0.5), 1, out=out),
    "max_pool": lambda k, out: kern.max_pool(k(IMAGE), 2, out=out),
    "average_pool": lambda k, out: kern.average_pool(k(IMAGE), 2, scale=0.5, out=out),
    "activate": lambda k, out: kern.activate(k(X), "silu", k(X[0]), out=out),
    "activate_backward": lambda k, out: kern.activate_backward(
        k(X), k(-X), "relu", bias_gradient=True, out=out
    ),
    "interact": lambda k, out: kern.interact(k(X), 3, out=out),
    "interact_backward": lambda k, out: kern.interact_backward(k(X), k(X[:, :5]), 3, out=out),
    "logistic_loss": lambda k, out: kern.logistic_loss(k(X), k(abs(X) / 9), gradient=True, out=out),
    "sigmoid": lambda k, out: kern.sigmoid(k(X), out=out),
    "zipf": lambda k, out: kern.zipf(1.5, 9, out=out),
    "embedding_bag": lambda k, out: kern.embedding_bag(k(X), k(INDICES), k(OFFSETS), out=out),
    "embedding_forward": lambda k, out: kern.embedding_forward(
        [k(X)], kern.Bags(k(INDICES), k(OFFSETS)), out=out
    ),
    "embedding_update": lambda k, out: kern.embedding_update(
        [k(X.copy())], kern.Bags(k(INDICES), k(OFFSETS)), k(X), 0.1, sample_weight_gradient=True, out=out
    ),
}
WITH_GAPS = (
    "transpose",
    "gemm",
    "linear",
    "interact",
    "interact_backward",
    "embedding_bag",
    "embedding_forward",
)


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


@pytest.mark.parametrize("name", CALLS)
def test_out_is_filled_and_returned(name, kind):
    expected = listed(CALLS[name](np.asarray, None))
    given = [kind(np.full(e.shape, 77, e.dtype)) for e in expected]
    returned = listed(CALLS[name](kind, as_out(given)))
    for ours, mine, right in zip(returned, given, expected, strict=True):
        assert ours is mine
        assert_array_equal(np.asarray(mine), right)
        assert getattr(mine, "_version", 1) == 1


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_out_is_refused_and_untouched(name):
    expected = listed(CALLS[name](np.asarray, None))
    last = expected[-1]
    read_only = np.zeros_like(last)
    read_only.flags.writeable = False
    wrong = [
        (np.zeros((1, *last.shape), last.dtype), ValueError, "out must have the shape"),
        (np.zeros(last.shape, np.float64), TypeError, "out must"),
        (np.zeros((*last.shape, 2), last.dtype)[..., 0], ValueError, "contiguous"),
        (read_only, ValueError, "out is read-only"),
        (np.ma.zeros(last.shape, last.dtype), TypeError, "masked"),
        (last.tolist(), TypeError, "out must be a NumPy array"),
    ]
    for array, error, words in wrong:
        others = [np.zeros_like(e) for e in expected[:-1]]
        with pytest.raises(error, match=words):
            CALLS[name](np.asarray, as_out([*others, array]))
        assert not any(other.any() for other in others)


@pytest.mark.parametrize("name", WITH_GAPS)
def test_out_may_be_some_columns_of_a_matrix(name):
    expected = CALLS[name](np.asarray, None)
    wide = np.zeros((len(expected), expected.shape[1] + 3), np.float32)
    CALLS[name](np.asarray, wide[:, 1:-2])
    assert_array_equal(wide, np.pad(expected, [(0, 0), (1, 2)]))


def test_out_must_not_overlap_another_array():
    memory = np.ones(40, np.float32)
    x = memory[:24].reshape(4, 6)
    with pytest.raises(ValueError, match="out must not share memory with x"):
        kern.activate(x, "relu", out=memory[1:25].reshape(4, 6))
    with pytest.raises(ValueError, match="out must not share memory with bias"):
        kern.activate(x, "relu", x[3], out=x)
    with pytest.raises(ValueError, match="another array of out"):
        kern.min_max(X, channel_axis=1, out=(memory[:6], memory[5:11]))
    kern.min_max(X, channel_axis=1, out=(memory[:6], memory[6:12]))
    for tables in [x], kern.TableSet([x]):
        for _ in range(2):  # a set is read only by its first call
            with pytest.raises(ValueError, match=r"share memory|overlaps"):
                kern.embedding_forward(tables, kern.Bags(INDICES, OFFSETS), out=x)


def test_blocks_of_columns_do_not_overlap():
    square = np.arange(32, dtype=np.float32).reshape(4, 8)
    kern.transpose(square[:, :4], out=square[:, 4:])
    assert_array_equal(square[:, 4:], square[:, :4].T)
    for out in square[:, 3:7], square.ravel()[5:].reshape(-1)[:20].reshape(4, 5)[:, :4]:
        with pytest.raises(ValueError, match="share memory"):
            kern.transpose(square[:, :4], out=out)


@pytest.mark.parametrize("as_columns", [False, True])
def test_one_overlap_is_found_among_many_outputs(as_columns, rng):
    """The outputs are neighbouring blocks of one array, in any order. Its last block is left free."""
    memory, count = np.ones(3 * 60, np.float32), 29

    def block(first):
        if as_columns:
            return memory.reshape(3, 60)[:, first : first + 2]
        return memory[3 * first : 3 * first + 6].reshape(3, 2)

    def clear_blocks(matrix, last_out):
        out = [block(2 * k) for k in rng.permutation(count)] + [last_out]
        kern.columns_regroup([matrix], [], [2] * len(out), out=out)

    for first in range(2 * count):
        with pytest.raises(ValueError, match="another array of out"):
            clear_blocks(np.ones((3, 2), np.float32), block(first))
        with pytest.raises(ValueError, match="share memory with matrices"):
            clear_blocks(block(first), np.ones((3, 2), np.float32))
    assert memory.all()


def test_activations_work_in_place():
    x, gradient = X.copy(), -X
    assert kern.activate(x, "relu", out=x) is x
    assert_array_equal(x, np.maximum(X, 0))
    assert kern.activate_backward(x, gradient, "relu", out=(gradient, None)) == (gradient, None)
    assert_array_equal(gradient, np.where(X > 0, -X, 0))


def test_several_results_take_a_tuple():
    high = np.empty((), np.float32)
    low, returned = kern.min_max(X, out=(None, high))
    assert (low, returned is high, high) == (X.min(), True, X.max())
    with pytest.raises(TypeError, match="tuple of 2"):
        kern.min_max(X, out=np.empty(2, np.float32))
    with pytest.raises(ValueError, match="2 items"):
        kern.min_max(X, out=(high,))
    with pytest.raises(ValueError, match="does not give"):
        kern.logistic_loss(X, X * 0, out=(None, np.empty_like(X)))
    with pytest.raises(ValueError, match="numbers give numbers"):
        kern.choose_qparams(-1, 1, out=(high, None))


def test_gradients_are_filled_again():
    bags = kern.Bags(INDICES, OFFSETS)
    first = kern.embedding_backward([X], bags, X, sample_weight_gradient=True)
    values, expected = first.values, -first.values
    assert kern.embedding_backward([X], bags, -X, sample_weight_gradient=True, out=first) is first
    assert first.values is values
    assert_array_equal(values, expected)


def test_gemm_adds_to_out():
    out = np.ones((4, 4), np.float32)
    np.testing.assert_allclose(gemm(X, X.T, alpha=2, beta=3, out=out), 2 * X @ X.T + 3, atol=1e-5)
    with pytest.raises(ValueError, match="needs an out"):
        kern.gemm(X, X.T, beta=1)


def test_autograd_is_not_misled():
    x, weight = torch.from_numpy(X), torch.ones(4, 6, requires_grad=True)
    saved = x.clone()
    loss = (weight * saved).sum()
    kern.sigmoid(x, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="out requires a gradient"):
        kern.sigmoid(x, out=weight * 2)
    with torch.no_grad():
        kern.sigmoid(x, out=weight)


def test_every_function_that_returns_arrays_takes_out():
    functions = [f for name in kern.__all__ if inspect.isfunction(f := getattr(kern, name))]
    signatures = {function.__name__: inspect.signature(function) for function in functions}
    giving = {name for name, s in signatures.items() if "Kind" in s.return_annotation}
    assert giving >= {"quantize", "min_max"}
    assert [name for name in sorted(giving) if "out" not in signatures[name].parameters] == []
