"""kern.conv() and the pooling functions, beside PyTorch's float64 operators."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import kern

IMAGES = np.random.default_rng(1).integers(0, 256, (2, 5, 6, 4), np.uint8)
FILTERS = np.random.default_rng(2).integers(-128, 128, (6, 3, 3, 4), np.int8)
WEIGHTS = kern.PackedWeights(FILTERS.reshape(6, -1), 2**-7)
CODING = {"scale": 2**-5, "zero_point": 100}


def channels_first(images):
    return torch.from_numpy(np.float64(images)).movedim(-1, 1)


def channels_last(tensor):
    return tensor.movedim(1, -1).numpy()


SUMS = channels_last(functional.conv2d(channels_first(IMAGES) - 100, channels_first(FILTERS)))
VALUES = SUMS * 2**-12


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_sums_are_pytorchs(axes, groups, transposed, rng):
    taps, stride, padding, dilation, extra = (
        each[:axes] for each in [(3, 2, 1), (2, 1, 3), (1, 2, 0), (1, 2, 1), (1, 0, 2)]
    )
    x = rng.integers(-128, 128, (2, *(7, 6, 4)[:axes], 4), np.int8)
    filters, bias = rng.integers(-128, 128, (4, *taps, 4 // groups), np.int8), np.int32([1, -2, 3, 4])
    window = {"stride": stride, "padding": padding, "dilation": dilation, "transposed": transposed}
    window["output_padding"] = extra if transposed else (0,) * axes
    theirs = channels_first(filters)
    if transposed:
        theirs = theirs.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    expected = torch.convolution(
        channels_first(x) + 3, theirs, torch.tensor(bias).double(), groups=groups, **window
    )
    weights = kern.PackedWeights(filters.reshape(4, -1))
    sums = kern.conv(x, weights, taps, groups=groups, bias=bias, zero_point=-3, dtype="int32", **window)
    assert_array_equal(sums, channels_last(expected))
    assert kern.windows_output_shape(x.shape[1:-1], taps, **window) == sums.shape[1:-1]


def test_padding_may_be_uneven(kind):
    padded = np.pad(IMAGES, [(0, 0), (0, 2), (1, 1), (0, 0)], constant_values=100)
    found = kern.conv(kind(IMAGES), WEIGHTS, np.int64(3), padding=[(0, 2), 1], **CODING)
    assert type(found) is type(kind(IMAGES))
    assert_array_equal(np.asarray(found), kern.conv(padded, WEIGHTS, np.array([3, 3]), **CODING))


def test_the_output_stage_has_every_option(rng):
    bias, integer_bias = rng.standard_normal(6, np.float32), np.arange(6, dtype=np.int32) * 4096
    residual = rng.integers(-128, 128, SUMS.shape, np.int8)
    options = CODING | {"bias": bias, "integer_bias": integer_bias, "activation": "relu"}
    options |= {"residual": residual, "residual_scale": 0.25, "residual_zero_point": 7}
    expected = np.maximum(VALUES + bias + np.arange(6) + (residual - 7.0) / 4, 0)
    assert_allclose(kern.conv(IMAGES, WEIGHTS, 3, **options), expected, atol=1e-4)
    coding = {"dtype": "uint8", "output_scale": 0.1, "output_zero_point": 9, "code_range": (0, 69)}
    codes = kern.conv(IMAGES, WEIGHTS, 3, **options, **coding)
    assert_allclose(codes, expected.clip(max=6) * 10 + 9, atol=0.501)


def test_floats_are_quantized():
    floats = kern.dequantize(IMAGES, **CODING)
    assert_allclose(kern.conv(floats, WEIGHTS, 3), VALUES, atol=0.2)
    assert kern.conv(floats[:0], WEIGHTS, 3).shape == (0, 3, 4, 6)


def test_out_may_be_the_residual_and_no_other_array():
    total = np.ones(SUMS.shape, np.float32)
    assert kern.conv(IMAGES, WEIGHTS, 3, residual=total, out=total, **CODING) is total
    assert_allclose(total, VALUES + 1, atol=1e-4)
    memory = np.zeros((3, *SUMS.shape[1:]), np.float32)
    with pytest.raises(ValueError, match="out must not share memory with residual"):
        kern.conv(IMAGES, WEIGHTS, 3, residual=memory[1:], out=memory[:2], **CODING)


def test_some_channels_of_wider_images_are_used_in_place(kind):
    wide_x = np.pad(IMAGES, [(0, 0)] * 3 + [(1, 2)])
    residual, wide = np.ones((2, 3, 4, 7), np.float32), np.zeros((2, 3, 4, 9), np.float32)
    x, out = kind(wide_x[..., 1:5]), kind(wide[..., 2:8])
    kern.conv(x, WEIGHTS, 3, residual=kind(residual[..., 1:]), out=out, **CODING)
    assert_allclose(wide, np.pad(VALUES + 1, [(0, 0)] * 3 + [(2, 1)]), atol=1e-4)
    assert_array_equal(np.asarray(kern.max_pool(x, 2)), kern.max_pool(IMAGES, 2))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 1:],
        lambda x: x[:, :, ::2],
        lambda x: x[:1, :, :1, 1:],
        lambda x: x[::-1],
        lambda x: x[..., ::2],
        lambda x: x.swapaxes(1, 2),
        lambda x: np.broadcast_to(x[:1, :1, :1], x.shape),
    ],
)
def test_any_layout_is_read_right(view):
    assert_array_equal(kern.max_pool(view(IMAGES), 1), view(IMAGES))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("window", [{}, {"stride": (2, 1), "padding": 1}])
def test_pooling_is_pytorchs(window, ceil_mode):
    x, window = channels_first(IMAGES), window | {"kernel_size": (2, 4), "ceil_mode": ceil_mode}
    assert_array_equal(kern.max_pool(IMAGES, **window), channels_last(functional.max_pool2d(x, **window)))
    for counting in {}, {"count_include_pad": False}:
        means = channels_last(functional.avg_pool2d((x - 100) / 32, **window, **counting))
        assert_allclose(kern.average_pool(IMAGES, **window, **counting, **CODING), means, atol=1e-6)
    coding = {"dtype": "int8", "output_scale": 0.05, "output_zero_point": -3, "code_range": (-9, 9)}
    codes = kern.average_pool(IMAGES, **window, **counting, **CODING, **coding)
    assert_allclose(codes, (means * 20 - 3).clip(-9, 9), atol=0.501)
    assert kern.windows_output_shape((5, 6), **({"stride": (2, 4)} | window)) == means.shape[1:-1]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"x": IMAGES[0, 0]}, ValueError, "x must have 3, 4 or 5 dimensions"),
        ({"x": IMAGES.swapaxes(1, 3)}, ValueError, "weights have 36 inputs"),
        (
            {"x": np.float32(IMAGES)},
            ValueError,
            "scale is needed for an x of uint8 or int8, and for no other",
        ),
        ({"x": np.float32(IMAGES), "scale": None}, ValueError, "zero_point must be 0"),
        ({"weights": FILTERS}, TypeError, "PackedWeights"),
        ({"kernel_size": (3, 3, 3)}, ValueError, "kernel_size must have 2 items"),
        ({"kernel_size": 3.0}, TypeError, "kernel_size must be an integer"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"dilation": 3}, ValueError, "taps span 7 pixels"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"padding": "same"}, TypeError, "padding must be an integer"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, "padding must have 2 items"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"output_padding": 1}, ValueError, "output_padding needs transposed"),
        ({"scale": None}, ValueError, "scale is needed"),
        ({"scale": np.ones(2, np.float32)}, TypeError, "scale must be a number"),
        ({"bias": np.ones(5, np.float32)}, ValueError, "bias must have 6 elements"),
        ({"residual": np.ones((2, 4, 3, 6), np.float32)}, ValueError, "residual must have the shape"),
        ({"residual": np.ones(SUMS.shape, np.int8)}, ValueError, "residual_scale is needed"),
        ({"residual_scale": 1.0}, ValueError, "residual_scale is needed"),
        ({"dtype": "uint8"}, ValueError, "output_scale is needed"),
        ({"code_range": (0, 6)}, ValueError, "code_range needs a dtype"),
    ],
)
def test_a_bad_argument_is_named(change, error, words):
    with pytest.raises(error, match=words):
        kern.conv(**({"x": IMAGES, "weights": WEIGHTS, "kernel_size": 3} | CODING | change))


def test_pooling_and_shapes_name_bad_arguments():
    with pytest.raises(TypeError, match="x must be uint8 or int8, not float32"):
        kern.max_pool(np.float32(IMAGES), 2)
    with pytest.raises(ValueError, match="shape must have 1, 2 or 3 lengths"):
        kern.windows_output_shape(IMAGES.shape, 2)
    with pytest.raises(ValueError, match="exclude each other"):
        kern.windows_output_shape([4], 2, ceil_mode=True, transposed=True)


def test_types_are_refused_by_their_python_names():
    floats = np.float32(IMAGES)
    with pytest.raises(TypeError, match="x must be float32, uint8 or int8, not float16"):
        kern.conv(np.float16(IMAGES), WEIGHTS, 3)
    result = kern.conv(floats, WEIGHTS, 3)
    with pytest.raises(TypeError, match="residual must be float32, uint8 or int8, not float16"):
        kern.conv(floats, WEIGHTS, 3, residual=np.float16(result))
    with pytest.raises(ValueError, match="integer_bias needs an x of uint8 or int8"):
        kern.conv(floats, WEIGHTS, 3, integer_bias=np.zeros(result.shape[-1], np.int32))


def test_out_may_be_another_view_of_the_residual():
    floats = np.float32(IMAGES)
    result = kern.conv(floats, WEIGHTS, 3)
    doubled = 2 * result
    kern.conv(floats, WEIGHTS, 3, residual=result[:], out=result[:])
    assert np.array_equal(result, doubled)
