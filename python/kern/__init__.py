"""Quantization, embeddings and low-precision GEMM on NumPy arrays and DLPack tensors.

Calls read their arrays in place, release the GIL, and return arrays of the kind and on the device of those
that they were given. `kern.torch` has PyTorch modules.
"""

from kern import _interpreter  # noqa: F401

# isort: split
from kern import _hip_runtime  # noqa: F401
from kern._blocks import dequantize_blocks, quantize_blocks
from kern._conv import average_pool, conv, max_pool, windows_output_shape
from kern._embedding import (
    Bags,
    Gradients,
    Optimizer,
    dense_update,
    embedding_backward,
    embedding_bag,
    embedding_forward,
    embedding_update,
)
from kern._errors import OutOfRangeError
from kern._ids import Buckets, SlotMap, jagged_bucketize, jagged_unique
from kern._jagged import (
    Jagged,
    dense_to_jagged,
    invert_permutation,
    jagged_concat,
    jagged_permute,
    jagged_product,
    jagged_product_backward,
    jagged_ranges,
    jagged_select,
    jagged_select_backward,
    jagged_sum,
    jagged_to_dense,
    lengths_to_offsets,
    offsets_to_lengths,
)
from kern._layers import activate, activate_backward, interact, interact_backward, logistic_loss, sigmoid
from kern._matrix import PackedWeights, gemm, linear, transpose
from kern._memory import empty, zipf
from kern._observer import Observer
from kern._profile import Finding, Profile, profile
from kern._quantize import (
    choose_qparams,
    convert,
    dequantize,
    fake_quantize,
    fake_quantize_backward,
    min_max,
    quantize,
    quantize_dynamic,
    requantize,
)
from kern._rows import pack_rows, repack_rows, row_bytes, unpack_rows
from kern._runtime import __version__, cpu_isa, get_num_threads, set_num_threads, synchronize
from kern._select import columns_concat, columns_permute, columns_regroup, rows_select, rows_select_backward
from kern._small_floats import float_dequantize, float_quantize, mx4_dequantize, mx4_quantize, mx4_row_bytes
from kern._sparse import auc
from kern._tables import Table, TableSet

__all__ = [
    "Bags",
    "Buckets",
    "Finding",
    "Gradients",
    "Jagged",
    "Observer",
    "Optimizer",
    "OutOfRangeError",
    "PackedWeights",
    "Profile",
    "SlotMap",
    "Table",
    "TableSet",
    "__version__",
    "activate",
    "activate_backward",
    "auc",
    "average_pool",
    "choose_qparams",
    "columns_concat",
    "columns_permute",
    "columns_regroup",
    "conv",
    "convert",
    "cpu_isa",
    "dense_to_jagged",
    "dense_update",
    "dequantize",
    "dequantize_blocks",
    "embedding_backward",
    "embedding_bag",
    "embedding_forward",
    "embedding_update",
    "empty",
    "fake_quantize",
    "fake_quantize_backward",
    "float_dequantize",
    "float_quantize",
    "gemm",
    "get_num_threads",
    "interact",
    "interact_backward",
    "invert_permutation",
    "jagged_bucketize",
    "jagged_concat",
    "jagged_permute",
    "jagged_product",
    "jagged_product_backward",
    "jagged_ranges",
    "jagged_select",
    "jagged_select_backward",
    "jagged_sum",
    "jagged_to_dense",
    "jagged_unique",
    "lengths_to_offsets",
    "linear",
    "logistic_loss",
    "max_pool",
    "min_max",
    "mx4_dequantize",
    "mx4_quantize",
    "mx4_row_bytes",
    "offsets_to_lengths",
    "pack_rows",
    "profile",
    "quantize",
    "quantize_blocks",
    "quantize_dynamic",
    "repack_rows",
    "requantize",
    "row_bytes",
    "rows_select",
    "rows_select_backward",
    "set_num_threads",
    "sigmoid",
    "synchronize",
    "transpose",
    "unpack_rows",
    "windows_output_shape",
    "zipf",
]

# Pickles then name the public place, and survive a move of the private one.
for _class in (
    Bags,
    Buckets,
    Finding,
    Gradients,
    Jagged,
    Observer,
    Optimizer,
    OutOfRangeError,
    PackedWeights,
    Profile,
    SlotMap,
    Table,
    TableSet,
):
    _class.__module__ = __name__
