"""Checks convolutions against FBGEMM's, through PyTorch's quantized operators, and against exact sums."""

from typing import NamedTuple

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from windows import TRANSPOSED, WHOLE, Geometry, conv, qparams


class Layer(NamedTuple):
    channels: int
    outputs: int
    lengths: tuple
    taps: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    output_padding: int | None = None  # a number makes the layer transposed

    @property
    def is_transposed(self):
        return self.output_padding is not None

    def each_axis(self, value):
        return (value,) * len(self.lengths)

    def geometry(self):
        fields = self.taps, self.stride, self.dilation, self.padding, self.padding, self.output_padding or 0
        return Geometry(*map(self.each_axis, fields), mode=TRANSPOSED if self.is_transposed else WHOLE)

    def random_codes(self):
        """Weights in kern's order of axes, where the outputs come first."""
        shape = self.outputs, self.channels // self.groups, *self.each_axis(self.taps)
        return torch.randint(-128, 128, shape, dtype=torch.int8)

    def in_pytorch_order(self, codes):
        if not self.is_transposed:
            return codes
        return codes.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1).contiguous()


# FBGEMM has paths of its own for pointwise, depthwise and small groups.
LAYERS = {
    "first": Layer(3, 64, (45, 43), 7, stride=2, padding=3),
    "3x3": Layer(32, 48, (20, 21), 3, padding=1),
    "dilated": Layer(13, 17, (19, 20), 3, stride=2, padding=3, dilation=2),
    "pointwise": Layer(64, 80, (14, 15), 1),
    "strided pointwise": Layer(64, 80, (14, 15), 1, stride=2),
    "small groups": Layer(64, 64, (16, 17), 3, padding=1, groups=16),
    "odd groups": Layer(15, 21, (16, 17), 3, padding=1, groups=3),
    "depthwise": Layer(48, 48, (20, 21), 3, padding=1, groups=48),
    "strided depthwise": Layer(40, 40, (21, 20), 5, stride=2, padding=2, groups=40),
    "channel multiplier": Layer(16, 32, (14, 15), 3, padding=1, groups=16),
    "1-D": Layer(20, 33, (150,), 5, stride=2, padding=2),
    "3-D": Layer(6, 20, (7, 8, 9), 3, padding=1),
    "3-D depthwise": Layer(16, 16, (7, 8, 9), 3, padding=1, groups=16),
    "transposed": Layer(16, 24, (9, 10), 4, stride=2, padding=1, output_padding=0),
    "transposed with gaps": Layer(7, 18, (7, 8), 2, stride=3, output_padding=2),
    "transposed groups": Layer(12, 18, (9, 10), 3, stride=2, padding=1, groups=3, output_padding=1),
    "1-D transposed": Layer(20, 9, (70,), 8, stride=4, padding=2, output_padding=0),
    "3-D transposed": Layer(8, 10, (4, 5, 6), 3, stride=2, padding=1, output_padding=1),
}
each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def fbgemm_conv(layer, x, weight, bias, has_relu, scale, zero_point):
    torch.backends.quantized.engine = "fbgemm"
    name = f"conv{'_transpose' * layer.is_transposed}{len(layer.lengths)}d"
    steps = layer.stride, layer.padding, *[layer.output_padding] * layer.is_transposed, layer.dilation
    packed = getattr(torch.ops.quantized, f"{name}_prepack")(
        weight, bias, *map(layer.each_axis, steps), layer.groups
    )
    return getattr(torch.ops.quantized, name + "_relu" * has_relu)(x, packed, scale, zero_point).int_repr()


@pytest.mark.x86_rounding
@each_layer
@pytest.mark.parametrize("scheme", ["symmetric", "affine", "per output"])
def test_codes_are_fbgemms(layer, scheme):
    """The activations have 7 bits, since FBGEMM's sums saturate with 8 on a CPU without VNNI."""
    x = torch.randint(0, 128, (2, layer.channels, *layer.lengths), dtype=torch.uint8)
    x_scale, x_zero_point, y_zero_point = 0.023, 61, 117
    codes, bias = layer.random_codes(), torch.randn(layer.outputs)
    if scheme == "per output" and not layer.is_transposed:  # PyTorch has none for transposed layers
        scales = torch.rand(layer.outputs) * 0.004 + 0.002
        zero_points = torch.randint(-9, 9, (layer.outputs,), dtype=torch.int32)
        scaling = {"scales": scales, "zero_points": zero_points}
        weight = torch._make_per_channel_quantized_tensor(codes, scales.double(), zero_points.long(), 0)
    else:
        scaling = {"scale": 0.0041, "zero_point": 0 if scheme == "symmetric" else -7}
        weight = torch._make_per_tensor_quantized_tensor(layer.in_pytorch_order(codes), *scaling.values())
    y_scale = 0.007 * codes[0].numel() ** 0.5
    has_relu = scheme == "affine" and not layer.is_transposed

    quantized = torch._make_per_tensor_quantized_tensor(x, x_scale, x_zero_point)
    theirs = fbgemm_conv(layer, quantized, weight, bias, has_relu, y_scale, y_zero_point)
    ours = conv(
        x, codes, layer.geometry(), torch.uint8, scaling, groups=layer.groups, bias=bias, activation=has_relu,
        src_qparams=qparams(x_scale, x_zero_point), dst_qparams=qparams(y_scale, y_zero_point),
    )  # fmt: skip
    assert len(theirs.unique()) > 50
    assert_close(ours, theirs, rtol=0, atol=0)


@each_layer
def test_sums_of_all_8_bits_are_those_of_pytorch_in_double(layer):
    x = torch.randint(0, 256, (2, layer.channels, *layer.lengths), dtype=torch.uint8)
    codes = layer.random_codes()
    steps = {"stride": layer.stride, "padding": layer.padding, "dilation": layer.dilation}
    if layer.is_transposed:
        steps["output_padding"] = layer.output_padding
    function = getattr(functional, f"conv{'_transpose' * layer.is_transposed}{len(layer.lengths)}d")
    theirs = function(
        x.double() - 3, layer.in_pytorch_order(codes).double() + 7, groups=layer.groups, **steps
    )
    ours = conv(
        x,
        codes,
        layer.geometry(),
        torch.int32,
        {"zero_point": -7},
        groups=layer.groups,
        src_qparams=qparams(1, 3),
    )
    assert_close(ours.double(), theirs, rtol=0, atol=0)
