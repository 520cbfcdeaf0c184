"""The stored form of PackedWeights: its bytes out, and in again."""

import copy
import gc
import mmap
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kern


@pytest.fixture
def x(rng):
    return rng.standard_normal((3, 70), np.float32)


@pytest.fixture(params=["int8", "uint8", "float32", "bfloat16", "4 bits"])
def weights(request, rng):
    values = rng.standard_normal((21, 70), np.float32)
    if request.param == "4 bits":
        return kern.PackedWeights(values, bits=4)
    if "int" in request.param:
        return kern.PackedWeights(*kern.quantize_dynamic(values, request.param, channel_axis=0))
    return kern.PackedWeights(values, dtype=request.param)


def test_unpacked_weights_are_the_ones_applied(weights, x):
    assert_allclose(kern.linear(x, weights), x @ weights.unpack().T, atol=0.3)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_codes_come_back_as_they_were_given(dtype, rng):
    given = kern.quantize_dynamic(rng.standard_normal((21, 70), np.float32), dtype, channel_axis=0)
    weights = kern.PackedWeights(*given)
    assert (weights.shape, weights.dtype, weights.bits, weights.group_size) == ((21, 70), dtype, 8, None)
    for ours, theirs in zip(weights.unpack_codes(), given, strict=True):
        assert_array_equal(ours, theirs, strict=True)
    assert_array_equal(weights.unpack(), kern.dequantize(*given, channel_axis=0))


def test_copies_are_the_same(weights, x):
    stored = weights.data.tobytes()
    for other in (
        pickle.loads(pickle.dumps(weights)),
        copy.deepcopy(weights),
        kern.PackedWeights.from_buffer(stored),
        kern.PackedWeights.from_buffer(memoryview(b"odd" + stored + b"more")[3:]),
    ):
        assert other.data.tobytes() == stored and repr(other) == repr(weights)
        assert_array_equal(kern.linear(x, other), kern.linear(x, weights))


def test_an_array_is_opened_in_place(weights, kind):
    memory = weights.data.copy()
    assert kern.PackedWeights.from_buffer(kind(memory)).data.ctypes.data == memory.ctypes.data


def test_a_file_is_served_as_it_lies(weights, x, tmp_path):
    (path := tmp_path / "layers").write_bytes(bytes(128) + weights.data.tobytes())
    opened = kern.PackedWeights.from_file(path, offset=128)
    assert opened.data.ctypes.data % mmap.PAGESIZE == 128
    path.unlink()
    assert_array_equal(kern.linear(x, opened), kern.linear(x, weights))


def test_memory_lasts_while_it_is_used(x):
    data = kern.PackedWeights(x).data
    gc.collect()
    others = [kern.PackedWeights(-x) for _ in range(4)]
    assert_array_equal(kern.PackedWeights.from_buffer(data).unpack(), -others[0].unpack())
    assert not data.flags.writeable

    mapped, resizable = mmap.mmap(-1, len(data)), bytearray(data)
    mapped.write(data)
    opened = [kern.PackedWeights.from_buffer(memory) for memory in (mapped, resizable)]
    for release in mapped.close, resizable.clear:
        with pytest.raises(BufferError):
            release()
    assert_array_equal(opened[0].unpack(), opened[1].unpack())


def test_damage_is_refused(weights):
    stored = bytearray(weights.data)
    with pytest.raises(ValueError, match="truncated"):
        kern.PackedWeights.from_buffer(stored[:-1], verify=False)
    stored[-1] ^= 1
    assert kern.PackedWeights.from_buffer(stored, verify=False).shape == weights.shape
    with pytest.raises(ValueError, match="checksum"):
        kern.PackedWeights.from_buffer(stored)
    with pytest.raises(ValueError, match="checksum"):
        pickle.loads(pickle.dumps(weights).replace(weights.data.tobytes(), stored))


def test_bad_arguments(x, tmp_path):
    weights = kern.PackedWeights(x)
    (empty := tmp_path / "empty").touch()
    for call, error, message in [
        (lambda: kern.PackedWeights.from_buffer("a/path"), TypeError, "data must be bytes"),
        (lambda: kern.PackedWeights.from_buffer(x), TypeError, "data must be uint8"),
        (lambda: kern.PackedWeights.from_buffer(bytes(100)), ValueError, "no packed weights"),
        (lambda: kern.PackedWeights.from_buffer(weights.data.repeat(2)[::2]), ValueError, "contiguous"),
        (lambda: kern.PackedWeights.from_file(empty), ValueError, "truncated"),
        (lambda: kern.PackedWeights.from_file(empty, offset=-1), ValueError, "offset must lie within"),
        (weights.unpack_codes, TypeError, "float32 have no codes"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float16"}, {"bits": 4}, {"bits": 8, "group_size": 64, "symmetric": True}]
)
def test_the_size_is_known_before_packing(options):
    weights = kern.PackedWeights(np.ones((40, 200), np.float32), **options)
    assert kern.PackedWeights.size_of((40, 200), **options) == weights.data.size
