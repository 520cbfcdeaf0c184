"""Arrays whose memory alone would give a wrong result: masked, padded, or of another shape."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import kern

X, ONES, ZEROS = np.ones((2, 4), np.float32), np.ones(2, np.float32), np.zeros(2, np.int32)
CODES, INDICES, OFFSETS = X.astype(np.int8), np.int64([0, 1]), np.int64([0, 1, 2])
BAGS = kern.Bags(INDICES, OFFSETS)

# Each call passes every argument that may be masked through `m`.
CALLS = {
    "min_max": lambda m: kern.min_max(m(X), channel_axis=m(0)),
    "choose_qparams": lambda m: kern.choose_qparams(m(0.0), m(1.0), code_range=m([0, 9])),
    "choose_qparams of channels": lambda m: kern.choose_qparams(m(-ONES), m(ONES), code_range=(m(0), m(9))),
    "quantize": lambda m: kern.quantize(m(X), m(0.5), m(1)),
    "quantize of channels": lambda m: kern.quantize(m(X), m(ONES), m(ZEROS), channel_axis=0),
    "dequantize": lambda m: kern.dequantize(m(CODES), m(ONES), m(ZEROS), channel_axis=0),
    "quantize_dynamic": lambda m: kern.quantize_dynamic(m(X)),
    "pack_rows": lambda m: kern.pack_rows(m(X)),
    "unpack_rows": lambda m: kern.unpack_rows(m(kern.pack_rows(X)), "q8", dim=m(4)),
    "row_bytes": lambda m: kern.row_bytes("q8", m(4)),
    "transpose": lambda m: kern.transpose(m(X)),
    "PackedWeights": lambda m: kern.PackedWeights(m(CODES), m(0.5), m(1)),
    "PackedWeights of channels": lambda m: kern.PackedWeights(CODES, m(ONES), m(ZEROS)),
    "linear": lambda m: kern.linear(m(X), kern.PackedWeights(X), m(ONES)),
    "linear of codes": lambda m: kern.linear(
        CODES, kern.PackedWeights(CODES, 1), scale=m(0.5), zero_point=m(1), dtype="int8", output_scale=m(1.0)
    ),
    "conv": lambda m: kern.conv(
        m(CODES[None]),
        kern.PackedWeights(CODES, 1),
        m([1]),
        stride=m(1),
        padding=[(m(0), 0)],
        groups=m(1),
        bias=m(ONES),
        scale=m(0.5),
        zero_point=m(1),
        residual=m(X[None, :, :2]),
    ),
    "average_pool": lambda m: kern.average_pool(m(CODES[None]), m(2), ceil_mode=m(True), scale=m(0.5)),
    "embedding_bag": lambda m: kern.embedding_bag(m(X), m(INDICES), m(OFFSETS), sample_weights=m(ONES)),
    "embedding_forward": lambda m: kern.embedding_forward(
        [kern.Table(m(X), remap=m(INDICES))], kern.Bags(INDICES, OFFSETS, feature_tables=m([0]))
    ),
    "embedding_update": lambda m: kern.embedding_update(
        [kern.Table(m(X.copy()), momentum=m(0 * X), variance=m(0 * X))],
        BAGS,
        m(X),
        m(0.1),
        kern.Optimizer("adam", beta1=m(0.9)),
        step=m(1),
    ),
    "embedding_backward": lambda m: kern.embedding_backward(
        [m(X)], BAGS, m(X), sample_weight_gradient=m(True)
    ),
    "auc": lambda m: kern.auc(m(ONES), m(np.float32([0, 1])), m(ONES)),
    "observe": lambda m: kern.Observer("histogram", bins=m(8), channels=m(1)).observe(m(X)),
    "moving average": lambda m: kern.Observer("moving_average", averaging_constant=m(0.5)),
    "from_bytes": lambda m: kern.Observer.from_bytes(m(np.frombuffer(kern.Observer().to_bytes(), np.uint8))),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_mask_on_any_argument_is_refused(name):
    arguments = []
    CALLS[name](lambda x: arguments.append(x) or x)
    for masked in range(len(arguments)):
        positions = iter(range(len(arguments)))
        with pytest.raises(TypeError, match="is a masked array"):
            CALLS[name](lambda x: np.ma.array(x, mask=True) if next(positions) == masked else x)  # noqa: B023


def test_other_subclasses_of_arrays_are_read():
    assert kern.min_max(X.view(type("Tagged", (np.ndarray,), {}))) == (1, 1)


@pytest.mark.parametrize(("format", "error"), [("tbe_q8", 0.01), ("tbe_q4", 0.04), ("tbe_q2", 0.17)])
@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("gap", [0, 16])
def test_rows_padded_to_an_alignment(format, error, count, gap, kind, rng):
    values = rng.random((count, 16), np.float32)
    packed, padded = kern.pack_rows(values, format), np.full((count, 32 + gap), 255, np.uint8)[:, :32]
    padded[:, : packed.shape[1]] = packed
    unpacked = np.asarray(kern.unpack_rows(kind(padded), format, dim=16))
    assert_allclose(unpacked, values, atol=error)
    table, bags = kern.Table(kind(padded), format, dim=16), kern.Bags(kind(np.arange(count)[:, None]))
    assert_array_equal(np.asarray(kern.embedding_forward([table], bags)), unpacked)


def test_rows_that_are_usually_padded_need_a_dim_that_fits():
    rows = np.zeros((2, 32), np.uint8)
    for read in (
        kern.unpack_rows,
        lambda rows, **options: kern.embedding_bag(rows, INDICES[None], **options),
    ):
        with pytest.raises(ValueError, match="tbe_q8 rows are usually padded, so they need their dim"):
            read(rows, format="tbe_q8")
        for dim in (29, 0, -1):
            with pytest.raises(ValueError, match=f"do not have a dim of {dim}"):
                read(rows, format="tbe_q8", dim=dim)
        with pytest.raises(ValueError, match="slice off"):  # a wrong dim would take codes for the scale
            read(rows, format="q8", dim=16)


def test_as_many_values_in_another_shape_are_refused():
    lows, weights = np.zeros((2, 3), np.float32), kern.PackedWeights(CODES, 1)
    with pytest.raises(ValueError, match="max must have the shape of min"):
        kern.choose_qparams(lows, lows.reshape(3, 2) + 1)
    codes, scales = np.ones((2, 3, 4), np.int8), np.arange(1, 7, dtype=np.float32)
    for shape in (6,), (2, 3), (2, 3, 1):
        assert kern.linear(codes, weights, scale=scales.reshape(shape))[1, :, 0].tolist() == [16, 20, 24]
    with pytest.raises(ValueError, match="scale must have the shape of the rows of x"):
        kern.linear(codes, weights, scale=scales.reshape(3, 2))
    with pytest.raises(ValueError, match="zero_point must have the shape of the rows of x"):
        kern.linear(codes, weights, scale=1.0, zero_point=np.zeros((3, 2), np.int32))


@pytest.mark.parametrize("written", ["rows", "momentum", "variance"])
def test_autograd_notices_an_update(written):
    table = kern.Table(torch.ones(2, 4), momentum=torch.zeros(2, 4), variance=torch.zeros(2, 4))
    loss = (torch.ones(4, requires_grad=True) * getattr(table, written)).sum()
    with pytest.raises(kern.OutOfRangeError):
        kern.embedding_update(
            [table], kern.Bags(INDICES + 1, OFFSETS), X, 0.1, kern.Optimizer("adam"), step=1
        )
    loss.backward(retain_graph=True)  # nothing was written
    kern.embedding_update([table], BAGS, X, 0.1, kern.Optimizer("adam"), step=1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_table_from_inference_mode_can_be_updated():
    with torch.inference_mode():
        rows = torch.ones(2, 4)
    kern.embedding_update([rows], BAGS, X, 0.5)
    assert (rows == 0.5).all()
