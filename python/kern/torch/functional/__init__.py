"""kern's functions on PyTorch's tensors, with autograd, and for torch.compile and torch.export.

Each family of functions has a file here, which makes its operators with _function.define_function().
"""

from kern.torch.functional._jagged import (
    dense_to_jagged,
    jagged_permute,
    jagged_product,
    jagged_select,
    jagged_to_dense,
)
from kern.torch.functional._layers import activate, interact, logistic_loss
from kern.torch.functional._quantize import fake_quantize
from kern.torch.functional._select import columns_concat, columns_permute, columns_regroup, rows_select

__all__ = [
    "activate",
    "columns_concat",
    "columns_permute",
    "columns_regroup",
    "dense_to_jagged",
    "fake_quantize",
    "interact",
    "jagged_permute",
    "jagged_product",
    "jagged_select",
    "jagged_to_dense",
    "logistic_loss",
    "rows_select",
]
