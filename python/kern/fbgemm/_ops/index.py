"""Operators on lengths, offsets and permutations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define

# ---- Cumulative sums ----


def _define_cumsum(
    name: str, binding: Callable[[Tensor, Any], Tensor], option: object, fake: Callable[[Tensor], Tensor]
) -> None:
    def kernel(t_in: Tensor) -> Tensor:
        try:
            return binding(t_in, option)
        except TypeError:
            if t_in.is_floating_point() and t_in.numel() > 0:  # TorchRec lets empty lengths have any type
                raise
        return binding(t_in.long(), option).to(t_in.dtype)

    define(f"asynchronous_{name}_cumsum(Tensor t_in) -> Tensor", kernel, fake)


_define_cumsum(
    "complete", _native.lengths_to_offsets, None, lambda x: x.new_empty(*x.shape[:-1], x.shape[-1] + 1)
)
_define_cumsum("inclusive", _native.cumulative_sums, True, lambda x: x.new_empty(x.shape))
_define_cumsum("exclusive", _native.cumulative_sums, False, lambda x: x.new_empty(x.shape))

# ---- Ranges and permutations ----


def _expand_permutation(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: int
) -> Tensor:
    picks = permute if permute.dtype is input_offset.dtype else permute.to(input_offset.dtype)
    return _native.jagged_ranges(output_offset, "offsets", output_size, input_offset, picks, None)


define(
    "offsets_range(Tensor offsets, SymInt range_size) -> Tensor",
    lambda offsets, range_size: _native.jagged_ranges(offsets, "starts", range_size, None, None, None),
    lambda offsets, range_size: offsets.new_empty(range_size),
)
define(
    "expand_into_jagged_permute(Tensor permute, Tensor input_offset, Tensor output_offset, "
    "SymInt output_size) -> Tensor",
    _expand_permutation,
    lambda permute, input_offset, output_offset, output_size: input_offset.new_empty(output_size),
)
define(
    "invert_permute(Tensor permute) -> Tensor",
    lambda permute: _native.invert_permutation(permute, None),
    lambda permute: permute.new_empty(permute.shape),
)

# ---- Sums of segments ----


def _segment_sums(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    rows = values if batch_size == 1 and values.ndim == 1 else values.reshape(-1, batch_size)
    try:
        return _native.jagged_sum(rows, csr_seg, "offsets", None)
    except TypeError:
        if values.is_floating_point():
            raise
    return _native.jagged_sum(rows.long(), csr_seg, "offsets", None).to(values.dtype)


define(
    "segment_sum_csr(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor",
    _segment_sums,
    lambda batch_size, csr_seg, values: values.new_empty(csr_seg.numel() - 1),
)
