"""ONNX's own cases for its quantized operators and for Cast, as the installed package builds them.

kern has no integer codes of 2, 4 or 16 bits as types. Such codes are a range of u8, i8 or i32.
"""

import importlib
import math
from ctypes import c_float, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest
import torch
import windows
from binding import QParams, kern, sized, struct
from onnx.backend.test.case import node as node_cases

OPERATORS = "quantizelinear", "dequantizelinear", "dynamicquantizelinear", "cast"
OPERATORS += "convinteger", "qlinearconv", "maxpool"

# The cases that need something that kern lacks.
LACKING = {
    "DOUBLE": """cast_FLOAT_to_DOUBLE cast_FLOAT16_to_DOUBLE cast_DOUBLE_to_FLOAT cast_DOUBLE_to_FLOAT16""",
    "FLOAT8E4M3FNUZ": """
        cast_FLOAT_to_FLOAT8E4M3FNUZ cast_FLOAT16_to_FLOAT8E4M3FNUZ
        cast_FLOAT8E4M3FNUZ_to_FLOAT cast_FLOAT8E4M3FNUZ_to_FLOAT16
        cast_no_saturate_FLOAT_to_FLOAT8E4M3FNUZ cast_no_saturate_FLOAT16_to_FLOAT8E4M3FNUZ""",
    "FLOAT8E5M2FNUZ": """
        cast_FLOAT_to_FLOAT8E5M2FNUZ cast_FLOAT16_to_FLOAT8E5M2FNUZ
        cast_FLOAT8E5M2FNUZ_to_FLOAT cast_FLOAT8E5M2FNUZ_to_FLOAT16
        cast_no_saturate_FLOAT_to_FLOAT8E5M2FNUZ cast_no_saturate_FLOAT16_to_FLOAT8E5M2FNUZ""",
    "FLOAT4E2M1 with a scale of the caller's, since MX4 chooses its own": """
        quantizelinear_float4e2m1 cast_FLOAT_to_FLOAT4E2M1 cast_FLOAT16_to_FLOAT4E2M1""",
    "FLOAT8E8M0 apart from an MX4 group": "cast_e8m0_FLOAT_to_FLOAT8E8M0 cast_e8m0_FLOAT16_to_FLOAT8E8M0",
    "a cast to integers, which truncates and wraps": """
        cast_FLOAT_to_UINT4 cast_FLOAT16_to_UINT4 cast_FLOAT_to_INT4 cast_FLOAT16_to_INT4
        cast_FLOAT_to_UINT2 cast_FLOAT16_to_UINT2 cast_FLOAT_to_INT2 cast_FLOAT16_to_INT2
        cast_UINT4_to_UINT8 cast_INT4_to_INT8 cast_UINT2_to_UINT8 cast_INT2_to_INT8""",
    "other operators, into which the case expands DynamicQuantizeLinear": """
        dynamicquantizelinear_expanded dynamicquantizelinear_max_adjusted_expanded
        dynamicquantizelinear_min_adjusted_expanded dynamicquantizelinear_zero_input_expanded""",
}
LEFT_OUT = {f"test_{name}" for names in LACKING.values() for name in names.split()}

FLOATS = {
    name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
}

ROUND_THEN_ADD, DIVIDE_THEN_ROUND, CHOOSE_ONNX = 0, 3, 3
E8M0_BIAS, E2M1_ONE = 127, 2

ChannelQParams = struct((c_void_p, "scales zero_points"), (c_int32, "qmin qmax rounding"))
ChooseOptions = struct((c_size_t, "size"), (c_int32, "method scheme scale_form qmin qmax rounding"))
FloatQParams = struct(
    (c_size_t, "size"), (c_void_p, "scales"), (c_float, "scale"), (c_int32, "use overflow ties"),
    (c_float, "largest"), (c_int32, "exponent_bits exponent_bias reserved"),
)  # fmt: skip
Mx4Options = struct((c_size_t, "size"), (c_int64, "group_size"), (c_int32, "scale ties"))


def pools_floats(case):
    [(inputs, _), *_] = case.data_sets
    return case.name.startswith("test_maxpool") and inputs[0].dtype.kind == "f"


def collect_cases():
    """Importing an operator's module builds its cases. collect_testcases() would build all operators'."""
    with np.errstate(all="ignore"):
        for operator in OPERATORS:
            importlib.import_module(f"{node_cases.__name__}.{operator}")
    return {case.name: case for case in node_cases._NodeTestCases if not pools_floats(case)}


CASES = collect_cases()


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def integer_range(dtype):
    bits = int(dtype.name.lstrip("uint"))
    return (0, 2**bits - 1) if dtype.name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def kern_type(dtype):
    if dtype.name in FLOATS:
        return FLOATS[dtype.name]
    lowest, highest = integer_range(dtype)
    return torch.int32 if highest > 255 else torch.int8 if lowest else torch.uint8


def as_tensor(array):
    if array.dtype.name not in FLOATS:
        return torch.tensor(array.astype(np.int32)).to(kern_type(array.dtype))
    return torch.tensor(array.reshape(-1).view(np.uint8)).view(kern_type(array.dtype)).reshape(array.shape)


def map_floats(function, x, dtype, scale=1.0, saturate=1):
    y = torch.empty(x.shape, dtype=dtype)
    function(x.dtype, x, dtype, y, 1, 1, x.numel(), sized(FloatQParams, scale=scale, overflow=not saturate))
    return y


def decode_mx4(codes, scale_bytes, dtype):
    """Each code gets a group of its own."""
    groups = torch.tensor(np.stack(np.broadcast_arrays(codes, scale_bytes), axis=-1).astype(np.uint8))
    y = torch.empty(groups.shape[:-1], dtype=dtype)
    kern.mx4_dequantize(groups, dtype, y, y.numel(), 1, sized(Mx4Options, group_size=2))
    return y


def map_integers(name, x, dtype, scale, zero_point, codes, rounding, axis=1, block_size=0):
    """Calls the form of kern_quantize() or kern_dequantize() that the shape of `scale` asks for."""
    y = torch.empty(x.shape, dtype=dtype)
    arrays, (qmin, qmax) = (x.dtype, x, dtype, y), integer_range(codes)
    zero_point = np.zeros(scale.shape) if zero_point is None else zero_point
    if scale.size == 1:
        params = QParams(scale.item(), int(zero_point.item()), qmin, qmax, rounding)
        getattr(kern, name)(*arrays, x.numel(), params)
        return y
    scales, zero_points = torch.tensor(scale), torch.tensor(zero_point.astype(np.int32))
    params = ChannelQParams(scales.data_ptr(), zero_points.data_ptr(), qmin, qmax, rounding)
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if block_size:
        getattr(kern, f"{name}_blocks")(*arrays, *shape, block_size, params)
    else:
        getattr(kern, f"{name}_channels")(*arrays, *shape, params)
    return y


def quantize_linear(to, x, scale, zero_point=None, *, output_dtype=0, rounding=DIVIDE_THEN_ROUND, **layout):
    if to.name in FLOATS:
        assert not zero_point.any()
        return [map_floats(kern.float_quantize, as_tensor(x), kern_type(to), scale.item())]
    return [map_integers("quantize", as_tensor(x), kern_type(to), scale, zero_point, to, rounding, **layout)]


def dequantize_linear(to, q, scale, zero_point=None, **layout):
    if not q.dtype.name.startswith("float"):
        return [
            map_integers("dequantize", as_tensor(q), kern_type(to), scale, zero_point, q.dtype, 0, **layout)
        ]
    assert zero_point is None or not zero_point.any()
    if q.dtype.name == "float4_e2m1fn":
        mantissa, exponent = math.frexp(scale.item())
        assert mantissa == 0.5
        return [decode_mx4(q.view(np.uint8), E8M0_BIAS + exponent - 1, kern_type(to))]
    return [map_floats(kern.float_dequantize, as_tensor(q), kern_type(to), scale.item())]


def dynamic_quantize_linear(to, x, rounding=DIVIDE_THEN_ROUND):
    x, options = as_tensor(x), sized(ChooseOptions, method=CHOOSE_ONNX, rounding=rounding)
    q, scale, zero_point = (
        torch.empty(x.shape, dtype=torch.uint8),
        torch.empty(()),
        torch.empty((), dtype=torch.int32),
    )
    kern.quantize_dynamic(x.dtype, x, q.dtype, q, x.numel(), options, scale, zero_point)
    return [q, scale, zero_point]


def cast(dtype, x, *, to, saturate=1):
    if x.dtype.name == "float4_e2m1fn":
        return [decode_mx4(x.view(np.uint8), E8M0_BIAS, kern_type(dtype))]
    if x.dtype.name == "float8_e8m0fnu":
        return [decode_mx4(E2M1_ONE, x.view(np.uint8), kern_type(dtype))]
    if x.dtype.name not in FLOATS:
        return dequantize_linear(dtype, x, np.ones((), np.float32))
    x, y = as_tensor(x), torch.empty(x.shape, dtype=kern_type(dtype))
    kern.convert(x.dtype, x, y.dtype, y, x.numel())
    # kern_convert() overflows to infinity if the type has one, and otherwise saturates.
    if y.element_size() == 1 and saturate != (y.dtype == torch.float8_e4m3fn):
        y = map_floats(kern.float_quantize, x, y.dtype, saturate=saturate)
    return [y]


def geometry(kernel_shape, pads=(), strides=(), dilations=()):
    axes = len(kernel_shape)
    return windows.Geometry(kernel_shape, strides, dilations, pads[:axes], pads[axes:])


def convolve(to, x, w, w_scale, w_zero_point, attributes, **options):
    scales = torch.tensor(np.broadcast_to(w_scale, len(w)), dtype=torch.float32)
    zero_points = torch.tensor(np.broadcast_to(w_zero_point, len(w)), dtype=torch.int32)
    scaling = {"scales": scales, "zero_points": zero_points}
    return [
        windows.conv(
            as_tensor(x), as_tensor(w), geometry(w.shape[2:], **attributes), kern_type(to), scaling, **options
        )
    ]


def conv_integer(to, x, w, x_zero_point, w_zero_point=0, **attributes):
    return convolve(to, x, w, 1, w_zero_point, attributes, src_qparams=windows.qparams(1, x_zero_point))


def qlinear_conv(to, x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, **attributes):
    src_qparams, dst_qparams = windows.qparams(x_scale, x_zero_point), windows.qparams(y_scale, y_zero_point)
    return convolve(
        to, x, w, w_scale, w_zero_point, attributes, src_qparams=src_qparams, dst_qparams=dst_qparams
    )


def max_pool(to, x, **attributes):
    return [windows.max_pool(as_tensor(x), geometry(**attributes))]


RUNNERS = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "Cast": cast,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
    "MaxPool": max_pool,
}


def check(case, **options):
    [node] = case.model.graph.node
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    for inputs, outputs in case.data_sets:
        expected = [as_array(output) for output in outputs]
        found = RUNNERS[node.op_type](expected[0].dtype, *map(as_array, inputs), **attributes, **options)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours.double().numpy(), theirs.astype(np.float64), strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in LEFT_OUT])
def test_case(name):
    check(CASES[name])


def test_each_operator_has_a_case():
    assert set(RUNNERS) <= {case.model.graph.node[0].op_type for case in CASES.values()}


def test_only_cases_that_exist_are_left_out():
    assert not LEFT_OUT - set(CASES)


def test_multiplying_by_the_inverse_scale_misses_only_ties():
    """So ONNX's codes need KERN_DIVIDE_THEN_ROUND. The default is off by one, and only next to a tie."""
    scale, int8 = np.float32(0.3), np.dtype(np.int8)
    ties = (np.arange(-120, 120, dtype=np.float32) + 0.5) * scale
    x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), ties + scale / 1000])
    [divided], [multiplied] = (
        quantize_linear(int8, x, scale, rounding=r) for r in (DIVIDE_THEN_ROUND, ROUND_THEN_ADD)
    )
    np.testing.assert_array_equal(divided, np.rint(x / scale))
    errors = (multiplied - divided).abs()
    assert errors.max() == 1 and not errors[-len(ties) :].any()
