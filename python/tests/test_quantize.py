"""Quantizing, observers and packed rows, against NumPy's arithmetic and PyTorch's operators."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.ao.quantization import observer as observers

import kern

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def codes_of(x, scale, zero_point, low, high):
    return np.clip(np.rint(x.astype(np.float32) * (1 / np.float32(scale))) + zero_point, low, high)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_min_max(kind, dtype, rng):
    x = rng.standard_normal((3, 50, 7)).astype(dtype)
    assert [np.asarray(end) for end in kern.min_max(kind(x))] == [x.min(), x.max()]
    low, high = kern.min_max(kind(x), channel_axis=-2)
    assert_array_equal(np.asarray(low), x.min((0, 2)))
    assert_array_equal(np.asarray(high), x.max((0, 2)))


def test_min_max_of_nothing_and_of_nan():
    assert kern.min_max(np.float32([])) == (np.inf, -np.inf)
    assert np.isnan(kern.min_max(np.float32([1, np.nan]))).all()
    assert kern.min_max(np.float32(3)) == (3, 3)


@pytest.mark.parametrize("dtype, name", [("uint8", "uint8"), (np.int8, "int8"), (torch.int32, "int32")])
def test_quantize_and_back(kind, dtype, name, rng):
    x = rng.standard_normal((5, 33), np.float32) * 3
    q = np.asarray(kern.quantize(kind(x), 0.03, 5, dtype))
    assert q.dtype == name
    assert_array_equal(q, codes_of(x, 0.03, 5, np.iinfo(name).min, np.iinfo(name).max))
    assert_array_equal(
        np.asarray(kern.dequantize(kind(q), 0.03, 5)), (q.astype(np.float32) - 5) * np.float32(0.03)
    )


def test_code_range_and_rounding():
    assert_array_equal(kern.quantize(np.float32([-9, 0, 9]), 1, 0, "int8", code_range=(-2, 3)), [-2, 0, 3])
    assert kern.quantize(np.float32([0.5]), 1, 1) == 1
    assert kern.quantize(np.float32([0.5]), 1, 1, rounding="add_then_round") == 2


def test_bfloat16():
    x = torch.linspace(-1, 1, 9, dtype=torch.bfloat16)
    assert torch.equal(kern.dequantize(kern.quantize(x, 0.25, 4), 0.25, 4, torch.bfloat16), x)


def test_per_channel(kind, rng):
    x = rng.standard_normal((4, 6, 5), np.float32)
    scales, zero_points = kern.choose_qparams(*kern.min_max(kind(x), channel_axis=1))
    s, z = np.asarray(scales)[:, None], np.asarray(zero_points)[:, None]
    q = kern.quantize(kind(x), scales, zero_points, channel_axis=1)
    assert_array_equal(np.asarray(q), codes_of(x, s, z, 0, 255))
    assert (abs(np.asarray(kern.dequantize(q, scales, zero_points, channel_axis=1)) - x) <= s * 0.51).all()
    assert_array_equal(
        np.asarray(kern.quantize(kind(x), scales, 0, "int8", channel_axis=1)), codes_of(x, s, 0, -128, 127)
    )
    for ours, theirs in zip(
        kern.quantize_dynamic(kind(x), channel_axis=1), (q, scales, zero_points), strict=True
    ):
        assert_array_equal(np.asarray(ours), np.asarray(theirs))


def test_dynamic_quantization_chooses_as_pytorch():
    x = torch.linspace(-1.3, 2.9, 100)
    theirs = torch.quantize_per_tensor_dynamic(x, torch.quint8, False)
    q, scale, zero_point = kern.quantize_dynamic(x, rounding="fma_then_round")
    assert torch.equal(q, theirs.int_repr())
    assert (
        (scale, zero_point)
        == kern.choose_qparams(*kern.min_max(x))
        == (np.float32(theirs.q_scale()), theirs.q_zero_point())
    )
    assert_allclose(kern.dequantize(q, scale, zero_point), x, atol=float(scale))
    assert kern.choose_qparams(-1, 2, "int8", scheme="symmetric")[1] == 0


@pytest.mark.parametrize(
    "name, theirs",
    [
        ("min_max", observers.MinMaxObserver),
        ("moving_average", observers.MovingAverageMinMaxObserver),
        ("histogram", observers.HistogramObserver),
    ],
)
def test_observers_choose_as_pytorch(kind, name, theirs, rng):
    ours, theirs = kern.Observer(name), theirs()
    for _ in range(3):
        x = rng.standard_normal(5000, np.float32)
        ours.observe(kind(x))
        theirs(torch.from_numpy(x))
    scale, zero_point = theirs.calculate_qparams()
    assert ours.qparams() == (pytest.approx(scale.item(), rel=0.01), pytest.approx(zero_point.item(), abs=1))


def test_observers_merge_count_and_pickle():
    first, second = kern.Observer(channels=2), kern.Observer(channels=2)
    first.observe(np.float32([[1, -2], [3, np.nan]]), channel_axis=1)
    second.observe(np.float32([[0, 5]]), channel_axis=1)
    first.merge(second)
    for same in (
        first,
        copy.deepcopy(first),
        pickle.loads(pickle.dumps(first)),
        kern.Observer.from_bytes(first.to_bytes()),
    ):
        assert (same.channels, same.count, same.skipped) == (2, 5, 1)
        assert_array_equal(same.range(), [[0, -2], [3, 5]])
        assert_array_equal(same.qparams()[1], [0, 73])


def test_a_histogram_clips_at_percentiles():
    observer = kern.Observer("histogram", bins=1000)
    observer.observe(np.arange(1001, dtype=np.float32))
    assert observer.range(clip="none") == (0, 1000)
    assert observer.range(clip=(10, 90)) == pytest.approx((100, 900), abs=2)


def test_an_observer_saved_by_c_loads():
    saved = (Path(__file__).parents[2] / "tests/fixtures/observer-v1-histogram.bin").read_bytes()
    assert kern.Observer.from_bytes(saved).to_bytes() == saved
    with pytest.raises(ValueError):
        kern.Observer.from_bytes(saved[:-1])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: kern.Observer().range(), "no finite value"),
        (lambda: kern.Observer("median"), "kind must be"),
        (lambda: kern.Observer(channels=0), "must be positive"),
        (lambda: kern.Observer(bins=10), "bins"),
        (lambda: kern.Observer(channels=2).observe(np.float32([1, 2])), "channels"),
        (lambda: kern.Observer().merge(kern.Observer("histogram")), "differ in their kind"),
        (lambda: kern.Observer("histogram").range(clip=(0, 0)), "must ascend"),
        (lambda: kern.pack_rows(np.float32([[np.inf]])), "row 0"),
        (lambda: kern.pack_rows(np.float32([[]])), "at least one column"),
        (lambda: kern.unpack_rows(np.zeros((1, 8), np.uint8), "q8"), "rows of 8 bytes"),
        (lambda: kern.unpack_rows(np.zeros((1, 12), np.uint8), "q8", dim=5), "rows of 12 bytes"),
        (lambda: kern.row_bytes("q8", 0), "dim must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("format, name", [("q8", "byte"), ("q4", "4bit"), ("q2", "2bit")])
def test_rows_have_the_bytes_of_pytorch(kind, format, name, rng):
    x = rng.standard_normal((9, 24), np.float32)
    theirs = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(torch.from_numpy(x))
    packed = kern.pack_rows(kind(x), format)
    assert_array_equal(np.asarray(packed), theirs)
    unpacked = getattr(torch.ops.quantized, f"embedding_bag_{name}_unpack")(theirs)
    assert_allclose(np.asarray(kern.unpack_rows(packed, format)), unpacked, atol=1e-6)


@pytest.mark.parametrize(
    "format", ["q8", "q4", "q2", "tbe_q8", "tbe_q4", "tbe_q2", "hfp8_e4m3", "hfp8_e5m2", "q8_f16", "tbe_fp8"]
)
def test_the_dim_of_packed_rows(format):
    for dim in (1, 4, 5, 64, 252, 1000):
        x = np.float32([np.arange(dim) % 2])
        packed = kern.pack_rows(x, format)
        assert packed.shape == (1, kern.row_bytes(format, dim))
        needs_dim = dim % 4 or format.startswith("tbe")
        assert_allclose(kern.unpack_rows(packed, format, dim=dim if needs_dim else None), x, atol=0.01)


def test_least_squares_rows_are_closer(rng):
    x = rng.standard_normal((8, 64), np.float32)
    plain, searched = (
        kern.unpack_rows(kern.pack_rows(x, "q2", range=r), "q2") for r in ("min_max", "least_squares")
    )
    assert np.square(searched - x).sum() < np.square(plain - x).sum()


def test_a_layer_with_one_output_calibrates_as_others_do():
    weights, observer = np.float32([[0, 51, 255]]), kern.Observer(channels=1)
    observer.observe(weights, channel_axis=0)
    assert_array_equal(kern.quantize(weights, *observer.qparams(), channel_axis=0), weights)
