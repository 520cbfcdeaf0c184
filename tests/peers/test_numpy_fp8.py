"""The Python package on NumPy arrays of ml_dtypes' FP8 types."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kern


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_half_has_the_same_code_and_value(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    codes = kern.float_quantize(x, dtype=dtype, saturate=False)
    assert codes.dtype == dtype
    assert_array_equal(codes.astype(np.float32), x.astype(dtype).astype(np.float32))
    assert_array_equal(kern.float_dequantize(codes[:, ::3], 0.5), codes[:, ::3].astype(np.float32) / 2)
