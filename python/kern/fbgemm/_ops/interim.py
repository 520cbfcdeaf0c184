"""Operators that PyTorch computes until the C API has them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from kern.fbgemm._ops.library import define, define_composite, dynamic_size


def _ranges(firsts: Tensor, lengths: Tensor) -> Tensor:
    shifts = torch.repeat_interleave(firsts - (lengths.cumsum(0) - lengths), lengths)
    return torch.arange(len(shifts), device=firsts.device) + shifts


def _offsets_range(offsets: Tensor, range_size: int) -> Tensor:
    lengths = offsets.diff(append=offsets.new_tensor([range_size]))
    return _ranges(torch.zeros_like(offsets), lengths).to(offsets.dtype)


def _segment_sum(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    sums = torch.cat([values.new_zeros(1), values.cumsum(0, dtype=torch.float64)])
    return sums[csr_seg.long() * batch_size].diff().to(values.dtype)


def _keyed_select(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: int,
    weights: Tensor | None = None,
    selected_lengths_sum: int | None = None,
) -> list[Tensor]:
    segments = (torch.arange(0, len(lengths), batch_size)[:, None] + indices).view(-1)
    places = _ranges(offsets[segments], lengths[segments])
    return [values[places], lengths[segments]] + ([] if weights is None else [weights[places]])


def _regroup_arguments(embs: Tensor, keys: Any, lengths: Any, groups: Any) -> Any:
    places = {
        key: (i, sum(lengths[i][:j]), lengths[i][j])
        for i, names in enumerate(keys)
        for j, key in enumerate(names)
    }
    rows, widths = [], []
    for g, group in enumerate(groups):
        widths.append(0)
        for key in group:
            i, start, width = places[key]
            rows.append([i, g, start, widths[g], width, 0])
            widths[g] += width
    tensors = [
        torch.tensor(x, dtype=torch.int32, device=embs.device) for x in (rows, [*map(sum, lengths)], widths)
    ]
    return *tensors, widths


def _regroup(
    pooled_embs: Any, permutes: Tensor, in_shapes: Tensor, out_shapes: Tensor, out_lengths: Any
) -> Any:
    outs = [pooled_embs[0].new_zeros(len(pooled_embs[0]), width) for width in out_lengths]
    for i, g, start, to, width, _ in permutes.tolist():
        outs[g][:, to : to + width] = pooled_embs[i][:, start : start + width]
    return outs


def _batch_select(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Any,
    input_rows: Any,
    input_columns: Any,
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    tables = torch.split(inputs, [r * c for r, c in zip(input_rows, input_columns, strict=True)])
    picks = torch.split(indices, input_num_indices)
    parts = [t.view(-1, c)[i] for t, c, i in zip(tables, input_columns, picks, strict=True)]
    return torch.cat(parts, 1).view(-1) if permute_output_dim_0_1 else torch.cat([p.view(-1) for p in parts])


define(
    "offsets_range(Tensor offsets, SymInt range_size) -> Tensor",
    _offsets_range,
    lambda offsets, range_size: offsets.new_empty(range_size),
)
define(
    "segment_sum_csr(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor",
    _segment_sum,
    lambda batch_size, csr_seg, values: values.new_empty(csr_seg.numel() - 1),
)
define_composite(
    "invert_permute(Tensor permute) -> Tensor", lambda permute: permute.argsort().to(permute.dtype)
)
define_composite(
    "expand_into_jagged_permute(Tensor permute, Tensor input_offset, Tensor output_offset, "
    "SymInt output_size) "
    "-> Tensor",
    lambda permute, firsts, offsets, size: _ranges(firsts[permute], offsets.diff()).to(firsts.dtype),
)
define_composite(
    "keyed_jagged_index_select_dim1(Tensor values, Tensor lengths, Tensor offsets, Tensor indices, "
    "SymInt batch_size, Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]",
    _keyed_select,
)
define(
    "jagged_index_select_2d_forward_v2(Tensor values, Tensor indices, Tensor input_offsets, "
    "Tensor output_offsets, "
    "int? num_dense_output_rows=None) -> Tensor",
    lambda values, indices, ends, *rest: _keyed_select(
        values, (n := ends.diff(prepend=ends.new_zeros(1))), ends - n, indices, len(ends)
    )[0],
    lambda values, *rest: values.new_empty(dynamic_size(), values.shape[1]),
)
define_composite(
    "kt_regroup_arguments(Tensor embs, str[][] keys, int[][] lengths, str[][] groups) "
    "-> (Tensor, Tensor, Tensor, int[])",
    _regroup_arguments,
)
define_composite(
    "permute_multi_embedding(Tensor[] pooled_embs, Tensor permutes, Tensor in_shapes, Tensor out_shapes, "
    "SymInt[] out_lengths) -> Tensor[]",
    _regroup,
)
define_composite(
    "regroup_keyed_tensor(Tensor[] pooled_embs, str[][] keys, int[][] lengths, str[][] groups) -> Tensor[]",
    lambda pooled_embs, *names: _regroup(pooled_embs, *_regroup_arguments(pooled_embs[0], *names)),
)
define_composite(
    "batch_index_select_dim0(Tensor inputs, Tensor indices, SymInt[] input_num_indices, SymInt[] input_rows, "
    "SymInt[] input_columns, bool permute_output_dim_0_1=False) -> Tensor",
    _batch_select,
)
define_composite(
    "group_index_select_dim0(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]",
    lambda inputs, indices: [x.index_select(0, i) for x, i in zip(inputs, indices, strict=True)],
)
