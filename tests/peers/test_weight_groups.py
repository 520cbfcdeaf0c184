"""Checks imported weights in groups against ONNX Runtime's MatMulNBits, and against the gguf package."""

from ctypes import c_int32, c_int64, c_size_t, c_void_p, pointer

import gguf
import onnx
import onnxruntime
import pytest
import torch
from binding import LIBRARY, TYPES, kern, sized, struct
from onnx import helper, numpy_helper

ONNX, GGUF = 1, 2  # kern_codes_format
OUTPUTS = 37

Codes = struct(
    (c_size_t, "size"),
    (c_int32, "format bits"),
    (c_int64, "outputs inputs"),
    (c_int32, "group_size scale_type zero_point_type reserved"),
    (c_void_p, "codes scales zero_points input_groups"),
)


def values_and_product(x, **fields):
    """Imports weights. Returns what they stand for, and kern's product of `x` with them."""
    rows, inputs = x.shape
    weights = c_void_p()
    kern.weights_import(sized(Codes, outputs=OUTPUTS, inputs=inputs, **fields), None, pointer(weights))
    values, y = torch.empty(OUTPUTS, inputs), torch.empty(rows, OUTPUTS)
    kern.weights_unpack(weights, 0, OUTPUTS, torch.float32, values, 0, None, None)
    kern.linear(weights, rows, torch.float32, x, 0, torch.float32, y, 0, None)
    LIBRARY.kern_weights_destroy(None, weights)
    return values, y


def relative_error(found, expected):
    return (found - expected).norm() / expected.norm()


def run_matmul_nbits(x, constants, **attributes):
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", K=x.shape[1], N=OUTPUTS, **attributes
    )
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    initializers = [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", *ends, initializers)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@pytest.mark.parametrize(("inputs", "group_size"), [(96, 32), (300, 64), (384, 128), (520, 256)])
@pytest.mark.parametrize(
    ("bits", "zero_points"), [(4, None), (4, "packed"), (4, "floats"), (8, None), (8, "packed")]
)
def test_matmul_nbits(bits, zero_points, inputs, group_size):
    groups = -(-inputs // group_size)
    arrays = {
        "codes": random_bytes(OUTPUTS, groups, group_size * bits // 8),
        "scales": torch.randn(OUTPUTS, groups),
    }
    if zero_points == "packed":
        arrays["zero_points"] = random_bytes(OUTPUTS, -(-groups * bits // 8))
    elif zero_points == "floats":
        arrays["zero_points"] = 15 * torch.rand(OUTPUTS, groups)
    x = torch.randn(9, inputs)
    types = {
        "scale_type": TYPES[torch.float32],
        "zero_point_type": TYPES[torch.float32] * (zero_points == "floats"),
    }
    values, y = values_and_product(x, format=ONNX, bits=bits, group_size=group_size, **types, **arrays)

    theirs = run_matmul_nbits(torch.cat([torch.eye(inputs), x]), arrays, bits=bits, block_size=group_size)
    # It may multiply the code and the zero point by the scale apart, which rounds twice.
    torch.testing.assert_close(values, theirs[:inputs].T, rtol=0, atol=2**bits * 1e-6)
    assert relative_error(y, theirs[inputs:]) < 0.012  # from rounding x


@pytest.mark.parametrize(("bits", "name"), [(4, "Q4_0"), (8, "Q8_0")])
def test_gguf(bits, name):
    tensor_type, x = gguf.GGMLQuantizationType[name], torch.randn(9, 160)
    floats = torch.randn(OUTPUTS, 160)
    floats[3] = 0
    blocks = torch.from_numpy(gguf.quantize(floats.numpy(), tensor_type))
    blocks[::2, 1] ^= 0x80  # negates a scale, which Q8_0's quantizer never does
    types = {"bits": bits, "group_size": 32, "scale_type": TYPES[torch.float16]}
    values, y = values_and_product(x, format=GGUF, codes=blocks, **types)

    theirs = torch.from_numpy(gguf.dequantize(blocks.numpy(), tensor_type))
    assert torch.equal(values, theirs)
    assert relative_error(y, x @ theirs.T) < 0.012  # from rounding x
