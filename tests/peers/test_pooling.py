"""Checks pooling against PyTorch's, on floats and on quantized tensors."""

import itertools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from windows import CEIL, WHOLE, Geometry, average_pool, max_pool, qparams

SCALE, ZERO_POINT = 0.031, 57
SHAPES = {1: (2, 19, 30), 2: (2, 35, 11, 12), 3: (2, 5, 6, 7, 8)}

each_axis_count = pytest.mark.parametrize("axis_count", SHAPES)
each_rounding = pytest.mark.parametrize("ceil_mode", [False, True])


def each_window(axis_count, ceil_mode, dilation=1):
    """Yields PyTorch's arguments and kern's. PyTorch takes at most half a window of padding."""
    for taps, stride, padding in itertools.product([1, 2, 3], [1, 2, 3, 4], [0, 1]):
        if 2 * padding <= taps:
            fields = [(value,) * axis_count for value in (taps, stride, dilation, padding, padding)]
            arguments = {"kernel_size": taps, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
            yield arguments, Geometry(*fields, mode=CEIL if ceil_mode else WHOLE)


def random_codes(axis_count):
    return torch.randint(0, 256, SHAPES[axis_count], dtype=torch.uint8)


@each_axis_count
@each_rounding
@pytest.mark.parametrize("dilation", [1, 2])
def test_max_pool(axis_count, ceil_mode, dilation):
    x, function = random_codes(axis_count), getattr(functional, f"max_pool{axis_count}d")
    for arguments, geometry in each_window(axis_count, ceil_mode, dilation):
        theirs = function(x.float(), dilation=dilation, **arguments)
        assert_close(max_pool(x, geometry).float(), theirs, rtol=0, atol=0)


@each_axis_count
@each_rounding
@pytest.mark.parametrize("counts_padding", [False, True])
def test_average_pool_to_floats(axis_count, ceil_mode, counts_padding):
    x, function = random_codes(axis_count), getattr(functional, f"avg_pool{axis_count}d")
    options = {"src_qparams": qparams(SCALE, ZERO_POINT), "counts_padding": counts_padding}
    for arguments, geometry in each_window(axis_count, ceil_mode):
        theirs = function(x.double() - ZERO_POINT, count_include_pad=counts_padding, **arguments) * SCALE
        assert_close(average_pool(x, geometry, torch.float32, **options).double(), theirs, rtol=3e-7, atol=0)


@each_rounding
@pytest.mark.parametrize("counts_padding", [False, True])
def test_average_pool_differs_from_pytorchs_codes_only_at_ties(ceil_mode, counts_padding):
    """PyTorch multiplies a sum by a rounded inverse of the count, so its ties fall to either side."""
    x = random_codes(2)
    quantized = torch._make_per_tensor_quantized_tensor(x, SCALE, ZERO_POINT)
    same = qparams(SCALE, ZERO_POINT)
    for arguments, geometry in each_window(2, ceil_mode):
        arguments["count_include_pad"] = counts_padding
        theirs = functional.avg_pool2d(quantized, **arguments).int_repr()
        ours = average_pool(
            x, geometry, torch.uint8, src_qparams=same, dst_qparams=same, counts_padding=counts_padding
        )
        exact = functional.avg_pool2d(x.double() - ZERO_POINT, **arguments)
        assert_close(ours.double(), exact.round() + ZERO_POINT, rtol=0, atol=0)
        assert ((ours.int() - theirs.int()).abs() <= (exact % 1 == 0.5)).all()
