"""ONNX Runtime's MatMulNBits with int8 arithmetic. group_peers.c runs this inside kern-bench."""

import ctypes
import importlib
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).with_name("onnxruntime-packages")))
onnx, onnxruntime = importlib.import_module("onnx"), importlib.import_module("onnxruntime")

INT8_ARITHMETIC = 4  # an accuracy_level
SESSIONS: deque[tuple[Any, Any]] = deque()  # one for each copy of the weights, with its binding


class Case(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("rows", "outputs", "inputs", "bits", "group_size", "copies", "threads")
        ),
        *((name, ctypes.c_void_p) for name in ("codes", "scales", "zero_points", "src", "dst")),
    )


def array_at(address: int, dtype: type, *shape: int) -> Any:
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape)


def model_of(c: Case) -> Any:
    groups = c.inputs // c.group_size
    constants = {
        "codes": array_at(c.codes, np.uint8, c.outputs, groups, c.group_size * c.bits // 8),
        "scales": array_at(c.scales, np.float16, c.outputs, groups).astype(np.float32),  # the type of x
    }
    if c.zero_points:
        constants["zero_points"] = array_at(c.zero_points, np.uint8, c.outputs, -(-groups * c.bits // 8))
    attributes = {"K": c.inputs, "N": c.outputs, "bits": c.bits, "block_size": c.group_size}
    make = onnx.helper
    node = make.make_node(
        "MatMulNBits",
        ["x", *constants],
        ["y"],
        domain="com.microsoft",
        accuracy_level=INT8_ARITHMETIC,
        **attributes,
    )
    x = make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (c.rows, c.inputs))
    y = make.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (c.rows, c.outputs))
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    opsets = [make.make_opsetid("", 21), make.make_opsetid("com.microsoft", 1)]
    graph = make.make_graph([node], "layer", [x], [y], initializers)
    return make.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def set_up(c: Case) -> None:
    SESSIONS.clear()
    model, options = model_of(c), onnxruntime.SessionOptions()
    options.intra_op_num_threads = c.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or they would slow kern's sample
    for _ in range(c.copies):
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, (c.rows, c.inputs), c.src)
        binding.bind_output("y", "cpu", 0, np.float32, (c.rows, c.outputs), c.dst)
        session.run_with_iobinding(binding)
        SESSIONS.append((session, binding))


def run(new_case: Any) -> int:
    if new_case:
        set_up(new_case.contents)
    session, binding = SESSIONS[0]
    SESSIONS.rotate()
    session.run_with_iobinding(binding)
    return 1


RUN_FROM_C = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Case))(run)
