"""Calls libkern.so through ctypes, with tensors as arrays. KERN_BUILD names the folder that holds it."""

import ctypes
import os
from ctypes import c_double, c_float, c_int32, c_int64, c_void_p

import torch

BUILD = os.environ["KERN_BUILD"]
LIBRARY = ctypes.CDLL(f"{BUILD}/libkern.so")
LIBRARY.kern_last_error.restype = ctypes.c_char_p

# kern_dtype. The float types have the same values in kern_row_format.
TYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.int32: 6, torch.int64: 7}
TYPES |= {torch.int8: 4, torch.uint8: 5, torch.float8_e4m3fn: 8, torch.float8_e5m2: 9}
FLOAT_TYPES = torch.float32, torch.float16, torch.bfloat16

# The other values of kern_row_format. The keys of the first two are the bits of a code.
FUSED_FORMATS = {8: 4, 4: 5, 2: 6}
TBE_FORMATS = {8: 7, 4: 8, 2: 9}
HFP8_E4M3, HFP8_E5M2, TBE_FP8 = 10, 11, 13


def struct(*groups):
    """Defines a C struct. Each group is a C type and the names of consecutive fields of that type."""
    fields = [(name, c_type) for c_type, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


QParams = struct((c_float, "scale"), (c_int32, "zero_point qmin qmax rounding"))
Rows = struct((c_int32, "format"), (c_void_p, "data"), (c_int64, "count dim stride_bytes"))


def sized(struct_type, **fields):
    """Makes a struct that starts with its size. Tensors stand for their addresses, and must outlive it."""
    values = {name: x.data_ptr() if torch.is_tensor(x) else x for name, x in fields.items()}
    return struct_type(size=ctypes.sizeof(struct_type), **values)


def rows_of(matrix):
    """Describes a dense matrix of floats."""
    count, dim = matrix.shape
    return Rows(format=TYPES[matrix.dtype], data=matrix.data_ptr(), count=count, dim=dim)


def packed_rows_of(row_format, packed, dim):
    """Describes a matrix of bytes, each row of which holds `dim` packed values and perhaps padding."""
    count, width = packed.shape
    return Rows(format=row_format, data=packed.data_ptr(), count=count, dim=dim, stride_bytes=width)


def as_argument(x):
    """Converts a Python value to C. An int is an int64_t, a float is a double, and a list is an array."""
    if torch.is_tensor(x):
        return c_void_p(x.data_ptr())
    if isinstance(x, ctypes.Structure):
        return ctypes.byref(x)
    if isinstance(x, list):
        return ((c_int64 if isinstance(x[0], int) else type(x[0])) * len(x))(*x)
    if isinstance(x, torch.dtype):
        return c_int32(TYPES[x])
    if isinstance(x, int):
        return c_int64(x)
    if isinstance(x, float):
        return c_double(x)
    return x


class Kern:
    """kern.name(...) calls kern_name(NULL, ...), which must succeed."""

    def __getattr__(self, name):
        function = getattr(LIBRARY, f"kern_{name}")

        def call(*arguments):
            status = function(None, *map(as_argument, arguments))
            assert status == 0, LIBRARY.kern_last_error()

        return call


kern = Kern()
