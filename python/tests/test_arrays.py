"""What holds for every function: kinds, layouts, errors, threads and lifetimes."""

import gc
import os
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import kern


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


def test_numpy_alone_is_enough():
    done = run_python(
        "import sys; sys.modules['torch'] = None; import numpy, kern;"
        "print(kern.quantize(numpy.float32([1, 2]), 0.5, 1), *kern.min_max(numpy.float32([1, 2])))"
    )
    assert done.stdout == "[3 5] 1.0 2.0\n", done.stderr


def test_results_are_of_the_kind_given(kind):
    x = kind(np.float32([[1, 2, 3], [4, 5, 6]]))
    for result in (
        kern.quantize(x, 1, 0),
        kern.transpose(x),
        kern.pack_rows(x),
        kern.linear(x, kern.PackedWeights(x)),
        kern.embedding_bag(x, kind(np.int64([[0, 1]]))),
        *kern.min_max(x, channel_axis=0),
    ):
        assert type(result) is type(x)
    scalar_type = np.float32 if isinstance(x, np.ndarray) else type(x)
    assert [type(extreme) for extreme in kern.min_max(x)] == [scalar_type] * 2


def test_a_tensor_from_before_dlpack_1_is_read():
    class Old:
        __dlpack_device__ = np.zeros(1).__dlpack_device__

        def __dlpack__(self, stream=None):
            return np.float32([3, -1]).__dlpack__()

    assert_array_equal(kern.quantize(Old(), 1, 1), [4, 0])


LAYOUTS = {
    "every other column": lambda x: x[:, ::2],
    "a block": lambda x: x[1:, 2:7],
    "transposed": lambda x: x.T,
    "one column": lambda x: x[:, 3:4],
    "one row": lambda x: x[2:3],
    "no rows": lambda x: x[:0],
    "broadcast": lambda x: np.lib.stride_tricks.as_strided(x, (4, 10), (0, 4)),
    "overlapping rows": lambda x: np.lib.stride_tricks.as_strided(x, (4, 10), (8, 4)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_results_of_a_dense_copy(kind, layout, rng):
    view = LAYOUTS[layout](rng.standard_normal((6, 10), np.float32))
    weights = kern.PackedWeights(rng.standard_normal((3, view.shape[1]), np.float32))
    for function in (
        kern.transpose,
        kern.pack_rows,
        lambda x: kern.quantize(x, 0.1, 9),
        lambda x: kern.linear(x, weights),
    ):
        assert_array_equal(np.asarray(function(kind(view))), function(view.copy()))


def test_reversed_unaligned_and_read_only_arrays(rng):
    x = rng.standard_normal((4, 5), np.float32)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(4, 5)
    assert_array_equal(kern.transpose(x[::-1, ::-1]), x[::-1, ::-1].T)
    assert_array_equal(kern.transpose(unaligned), x.T)


def test_tensors_with_a_gradient_or_a_pending_sign():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    negated = torch.tensor([1 + 2j]).conj().imag
    assert negated.is_neg()
    assert kern.min_max(x) == (1, 2)
    assert kern.min_max(negated) == (-2, -2)
    assert kern.transpose(torch.tensor([[1 + 2j, 3j]]).conj()).tolist() == [[1 - 2j], [-3j]]


def test_inputs_are_not_copied():
    x = np.ones((1000, 1000), np.float32)
    tracemalloc.start()
    kern.min_max(x)
    kern.embedding_bag(x[:, :500], np.int64([[1, 2]]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_calls_keep_nothing_alive_even_when_they_fail(kind):
    x = np.float32([[1, 2]])
    watched = weakref.ref(x)
    kern.transpose(kind(x))
    with pytest.raises(ValueError):
        kern.quantize(kind(x), -1, 0)
    del x
    gc.collect()
    assert watched() is None


def test_a_steady_loop_does_not_grow(kind):
    x, indices = kind(np.ones((4, 8), np.float32)[:, ::2]), kind(np.int64([[0, 9]]))

    def loop():
        for _ in range(300):
            kern.quantize_dynamic(x)
            kern.PackedWeights(x)
            try:
                kern.embedding_bag(x, indices)
            except kern.OutOfRangeError:
                continue
        gc.collect()
        return sys.getallocatedblocks()

    assert -loop() + loop() < 100


X = np.zeros((2, 3), np.float32)
CODES, BAGS = X.astype(np.int8), kern.Bags(np.int64([[0]]))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: kern.min_max([1.0]), TypeError, "x must be a NumPy array or a DLPack tensor"),
        (lambda: kern.min_max(None), TypeError, "x must be a NumPy array"),
        (lambda: kern.min_max(np.zeros(2)), TypeError, "x must be float32, .* not float64"),
        (lambda: kern.min_max(np.zeros(2, ">f4")), TypeError, "byte order"),
        (lambda: kern.transpose(np.zeros((2, 2), object)), TypeError, "must hold numbers"),
        (lambda: kern.transpose(np.zeros((2, 2), "M8[s]")), TypeError, "x must hold numbers"),
        (lambda: kern.min_max(np.zeros(2, np.int32)), ValueError, "type must be f32, f16 or bf16, not i32"),
        (lambda: kern.min_max(X, channel_axis=2), ValueError, "channel_axis is 2, but x has 2 dimensions"),
        (lambda: kern.min_max(torch.zeros(2, device="meta")), TypeError, "x must be a plain tensor"),
        (lambda: kern.min_max(torch.eye(2).to_sparse()), TypeError, "x must be a plain tensor"),
        (lambda: kern.quantize(X, 0, 0), ValueError, "scale must be"),
        (lambda: kern.quantize(X, "1", 0), TypeError, "scale must be a number"),
        (lambda: kern.quantize(X, 1, 0.5), TypeError, "zero_point must be an integer"),
        (lambda: kern.quantize(X, 1, 256), ValueError, "zero_point must be in"),
        (lambda: kern.quantize(X, 1, 2**32), ValueError, "zero_point must be of 32 bits"),
        (lambda: kern.quantize(X, 1, 0, "float32"), ValueError, "must be u8, i8 or i32"),
        (lambda: kern.quantize(X, 1, 0, np.uint16), ValueError, "dtype must be .*, not 'uint16'"),
        (lambda: kern.quantize(X, 1, 0, rounding="up"), ValueError, "rounding must be 'round_then_add', "),
        (lambda: kern.quantize(X, 1, 0, code_range=(0, 0)), ValueError, "code_range must ascend"),
        (
            lambda: kern.quantize(X, X[0] + 1, 0, channel_axis=0),
            ValueError,
            "scale must have 2 elements, not 3",
        ),
        (lambda: kern.quantize(X, np.ones(2), 0, channel_axis=0), TypeError, "scale must be float32"),
        (lambda: kern.quantize(X, X[0], 0, channel_axis=1), kern.OutOfRangeError, r"scales\[0\]"),
        (lambda: kern.dequantize(X.astype(np.uint8), 1, 0, "bfloat16"), TypeError, "bfloat16"),
        (lambda: kern.quantize(X, 1, 0, code_range=5), TypeError, "code_range must be a sequence, not 5"),
        (lambda: kern.quantize(X, 1, 0, code_range=(1, 2, 3)), ValueError, "code_range must have 2 items"),
        (lambda: kern.PackedWeights(CODES, 0), ValueError, "scale must be positive"),
        (lambda: kern.PackedWeights(CODES, 1e-60), ValueError, "scale must be positive"),
        (lambda: kern.PackedWeights(CODES, "2"), TypeError, "scale must be"),
        (lambda: kern.PackedWeights(CODES, 1, 0.5), TypeError, "zero_point must be an integer"),
        (
            lambda: kern.linear(CODES, kern.PackedWeights(CODES), scale=0),
            ValueError,
            "scale must be positive",
        ),
        (lambda: kern.embedding_forward([X], BAGS.indices), TypeError, "bags must be a kern.Bags"),
        (lambda: kern.embedding_forward(kern.Table(X), BAGS), TypeError, "tables must be a list"),
        (lambda: kern.embedding_update([X], BAGS, X[:1], 1, "sgd"), TypeError, "optimizer must be a kern"),
        (lambda: kern.Optimizer(seed=1.5), TypeError, "seed must be an integer"),
        (lambda: kern.Observer().merge(3), TypeError, "other must be an Observer, not int"),
        (lambda: kern.Observer().range(clip=3), TypeError, "clip must be"),
        (lambda: kern.Observer().range(clip="percentiles"), ValueError, "clip must be"),
        (lambda: kern.transpose(X[0]), ValueError, "x must have 2 dimensions, not 1"),
        (lambda: kern.set_num_threads(0), ValueError, "threads must be at least 1"),
        (lambda: kern.set_num_threads(5000), ValueError, "threads must be in"),
        (lambda: kern.synchronize("tpu"), ValueError, "device must be"),
        (lambda: kern.synchronize("cuda:999"), NotImplementedError, "(CUDA|HIP) device 999"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_interrupt_is_not_taken_for_a_wrong_type():
    class Interrupted:
        def __index__(self):
            raise KeyboardInterrupt

    for arguments in (Interrupted(), 0), (1, Interrupted()):
        with pytest.raises(KeyboardInterrupt):
            kern.quantize(X, *arguments)


def test_a_pytorch_without_the_exchange_api():
    done = run_python("""
import kern, pytest, torch
torch.Tensor.__dlpack_c_exchange_api__ = None
x = torch.tensor([[1.0, 2, 3]], requires_grad=True)
print(kern.quantize(x[:, ::2], 1, 0), kern.transpose(x.bfloat16()).dtype)
with pytest.raises(TypeError, match="x must be a plain tensor"):
    kern.min_max(torch.eye(2).to_sparse())
""")
    assert (done.stdout, done.returncode) == ("tensor([[1, 3]], dtype=torch.uint8) torch.bfloat16\n", 0), (
        done.stderr
    )


def test_the_gil_is_released():
    x, go, progress = np.ones(1 << 22, np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: progress.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread can only run inside a call
    try:
        go.set()
        for _ in range(2000):
            if not progress:
                kern.min_max(x)
        assert progress
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_do_not_change_results(kind, rng):
    x = rng.standard_normal((1024, 512), np.float32)
    expected, before = kern.pack_rows(x, "q4"), torch.get_num_threads()
    try:
        kern.set_num_threads(3)
        torch.set_num_threads(3)
        assert kern.get_num_threads() == 3
        with ThreadPoolExecutor(4) as pool:
            for packed in pool.map(lambda _: kern.pack_rows(kind(x), "q4"), range(16)):
                assert_array_equal(np.asarray(packed), expected)
    finally:
        kern.set_num_threads(1)
        torch.set_num_threads(before)


def test_it_borrows_the_threads_of_pytorch_and_survives_a_fork():
    done = run_python("""
import os, signal, kern, torch
torch.set_num_threads(2)
x = torch.ones(1 << 22)
threads = len(os.listdir("/proc/self/task"))
kern.min_max(x)
assert len(os.listdir("/proc/self/task")) == threads
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(kern.min_max(x)[1]) + 6)
print(os.waitstatus_to_exitcode(os.wait()[1]))
""")
    assert done.stdout == "7\n", done.stderr


def test_the_package_is_typed_and_does_not_link_pytorch():
    folder = os.path.dirname(kern.__file__)
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(folder))
    with open(kern._native.__file__, "rb") as library:
        assert b"libtorch" not in library.read()
