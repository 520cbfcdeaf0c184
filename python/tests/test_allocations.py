"""Each of Python's allocations fails in turn, in the calls that make or hold objects of the C library.

The calls run in a process of their own, since a failing allocation strikes whichever thread makes it. They
create no Python function, because CPython 3.12 crashes when that fails. The C library's own allocations fail
in tests/properties/test_allocations.c.
"""

import ctypes
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import kern

# No call makes half as many allocations. Each sweep fails each of them once.
ALLOCATIONS, SWEEPS = 100, 20
SMALLEST_BLOCK = 32  # of malloc(), in bytes

rng = np.random.default_rng(1)
FLOATS = rng.standard_normal((8, 64), dtype=np.float32)
NIBBLES, SCALES = rng.integers(0, 256, (8, 32), dtype=np.uint8), rng.random((8, 2), dtype=np.float32)
IMAGES = rng.standard_normal((1, 5, 5, 4), dtype=np.float32)
STORED = kern.PackedWeights(rng.integers(-127, 128, (8, 36), dtype=np.int8), 0.5).data.tobytes()
BAGS = kern.Bags(np.arange(6), np.arange(7), feature_tables=[1, 0, 1])
INPUTS = FLOATS, NIBBLES, SCALES, IMAGES, STORED


def pack_and_multiply():
    return kern.linear(FLOATS, kern.PackedWeights(FLOATS))


def quantize_in_groups_and_unpack():
    return kern.PackedWeights(FLOATS, bits=4).unpack()


def import_groups_and_multiply():
    weights = kern.PackedWeights.from_onnx(NIBBLES, SCALES, inputs=64, bits=4, group_size=32)
    return kern.linear(FLOATS, weights)


def open_and_convolve():
    return kern.conv(IMAGES, kern.PackedWeights.from_buffer(STORED), 3)


def new_calls():
    """The first lookup on a TableSet makes the C library's set."""
    return {
        "pack": pack_and_multiply,
        "groups": quantize_in_groups_and_unpack,
        "import": import_groups_and_multiply,
        "open": open_and_convolve,
        "table set": partial(kern.embedding_forward, kern.TableSet([FLOATS, FLOATS]), BAGS),
    }


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = ("_", ctypes.c_size_t * 7), ("bytes_in_use", ctypes.c_size_t), ("__", ctypes.c_size_t * 2)


def run_starved(call, nth):
    """Returns the call's result, or None if it raised MemoryError."""
    import _testcapi

    _testcapi.set_nomemory(nth, nth + 1)
    try:
        return call()
    except MemoryError:
        return None
    finally:
        _testcapi.remove_mem_hooks()


def sweep(name, expected):
    last_failure = None
    for nth in range(ALLOCATIONS):
        call = new_calls()[name]
        if (found := run_starved(call, nth)) is None:
            last_failure, found = nth, call()
        assert bytes(found) == expected, f"{name} differs after allocation {nth} fails"
    assert last_failure is not None and last_failure < ALLOCATIONS // 2, (name, last_failure)


def main():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    for name, call in new_calls().items():
        expected = bytes(call())
        sweep(name, expected)
        references, before = list(map(sys.getrefcount, INPUTS)), mallinfo2().bytes_in_use
        for _ in range(SWEEPS):
            sweep(name, expected)
        growth = mallinfo2().bytes_in_use - before
        assert growth < SMALLEST_BLOCK * SWEEPS, f"{name} leaks {growth / SWEEPS} bytes in a sweep"
        assert list(map(sys.getrefcount, INPUTS)) == references, f"{name} keeps a reference to an input"


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_a_call_raises_memory_error_and_leaks_nothing():
    pytest.importorskip("_testcapi")
    # With these, malloc() counts all of Python's objects as in use, and nothing that was freed.
    exact = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    done = subprocess.run([sys.executable, __file__], env=os.environ | exact, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main()
