"""DLPack's names for the memory of NVIDIA's and AMD's GPUs. A build takes only one vendor's."""

import contextlib
import ctypes
import sys
import types

import numpy as np
import pytest
from conftest import IS_EMULATED, IS_HIP

import kern

CUDA, CUDA_HOST, VULKAN, ROCM, ROCM_HOST, CUDA_MANAGED = 2, 3, 7, 10, 11, 13
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Labelled:
    """Exports a NumPy array as memory of another device type, and notes the streams that it is given."""

    device = contextlib.nullcontext()

    def __init__(self, array, device_type):
        self.array, self.device_type, self.dtype, self.streams = array, device_type, array.dtype, set()

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None):
        self.streams.add(stream)
        capsule = self.array.__dlpack__()
        after_data = capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        ctypes.c_int32.from_address(after_data).value = self.device_type
        return capsule


@pytest.mark.parametrize("device_type", [CUDA_HOST, ROCM_HOST])
def test_pinned_memory_of_either_vendor_is_on_the_host(device_type):
    for array in X, X[:, ::2]:  # the second is copied first
        pinned = Labelled(array, device_type)
        assert np.array_equal(kern.quantize(pinned, 0.02, 128), kern.quantize(array, 0.02, 128))
        assert pinned.streams == {None}


@pytest.mark.parametrize("device_type", [CUDA, CUDA_MANAGED] if IS_HIP else [ROCM])
def test_the_other_vendors_memory_is_refused(device_type):
    reason = "an NVIDIA GPU.*CUDA=1" if IS_HIP else "an AMD GPU.*HIP=1"
    with pytest.raises(NotImplementedError, match=f"^x is on {reason}"):
        kern.quantize(Labelled(X, device_type), 0.02, 128)
    with pytest.raises(NotImplementedError, match=f"^out is on {reason}"):
        kern.transpose(X, out=Labelled(X.T.copy(), device_type))


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match="x must be on the CPU, CUDA or ROCm, not on DLPack's device type 7"):
        kern.quantize(Labelled(X, VULKAN), 0.02, 128)


# Only the emulator's GPU can read NumPy's memory.
if IS_EMULATED:

    def test_results_and_scratch_come_from_the_library_of_the_arrays(monkeypatch, rng):
        own, allocated = ROCM if IS_HIP else CUDA, []

        def empty(shape, dtype):
            allocated.append(Labelled(np.empty(shape, dtype), own))
            return allocated[-1]

        monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=Labelled, empty=empty))
        expected, indices = rng.standard_normal((50, 16), np.float32), rng.integers(0, 50, (20, 4))
        table, bags = Labelled(expected.copy(), own), kern.Bags(Labelled(indices, own))
        pooled = kern.embedding_forward([table], bags)
        kern.embedding_update([table], bags, pooled, 0.1)
        kern.synchronize()

        kern.embedding_update([expected], kern.Bags(indices), kern.embedding_bag(expected, indices), 0.1)
        assert np.array_equal(table.array, expected)
        assert pooled is allocated[0] and any(scratch.dtype == np.uint8 for scratch in allocated)
        assert table.streams == pooled.streams == {-1}  # on ROCm, CUDA's 1 and 2 are errors
        with pytest.raises(ValueError, match="is on cpu, but the call is on cuda:0"):
            kern.embedding_forward([expected], bags)
