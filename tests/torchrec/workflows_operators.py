"""The index, jagged and pooled operators of torch.ops.fbgemm, on random and empty input."""

import itertools

import torch
from fbgemm_gpu.permute_pooled_embedding_modules import PermutePooledEmbeddings
from fbgemm_gpu.permute_pooled_embedding_modules_split import PermutePooledEmbeddingsSplit
from harness import workflow

ops = torch.ops.fbgemm

INDEX_TYPES = {"int32": {"index": torch.int32}, "int64": {"index": torch.int64}}
FLOAT_TYPES = {"float32": {"dtype": torch.float32}, "bfloat16": {"dtype": torch.bfloat16}}

# Features, batch and the longest segment. The last two have no values.
SHAPES = (5, 7, 4), (3, 40, 30), (4, 1, 3), (3, 4, 0), (3, 0, 2)


def random_lengths(shape, index=torch.int64):
    return torch.randint(shape[2] + 1, shape[:2], dtype=index)


def offsets_of(lengths):
    return torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0, dtype=lengths.dtype)])


def numbers(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in every type and order."""
    return torch.randint(4, shape).to(dtype)


def with_gradients(outputs, inputs):
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    given = [numbers(*output.shape, dtype=output.dtype) for output in outputs]
    return [output.detach() for output in outputs], torch.autograd.grad(outputs, inputs, given)


@workflow(cases=INDEX_TYPES)
def cumulative_sums(index):
    results = []
    for lengths in (random_lengths(shape, index) for shape in SHAPES):
        for x in lengths.flatten(), lengths, lengths.flatten()[::2]:
            results += [ops.asynchronous_inclusive_cumsum(x), ops.asynchronous_exclusive_cumsum(x)]
            results.append(ops.asynchronous_complete_cumsum(x))
    return results


@workflow(cases=INDEX_TYPES)
def ranges_and_permutations(index):
    results = []
    for lengths in (random_lengths(shape, index).flatten() for shape in SHAPES):
        offsets, order, total = (
            offsets_of(lengths),
            torch.randperm(len(lengths), dtype=index),
            int(lengths.sum()),
        )
        results += [
            ops.offsets_range(offsets, total),
            ops.offsets_range(offsets[:-1], total),
            ops.invert_permute(order),
        ]
        if len(order):
            results.append(ops.expand_into_jagged_permute(order, offsets, offsets_of(lengths[order]), total))
    return results


@workflow(cases=INDEX_TYPES)
def segment_sums(index):
    results = []
    for shape, dtype, stride in itertools.product(SHAPES, [torch.float32, torch.int32, torch.int64], [1, 3]):
        offsets = offsets_of(random_lengths(shape, index))
        values = (torch.randn(int(offsets[-1]) * stride) * (1 if dtype.is_floating_point else 99)).to(dtype)
        results.append(ops.segment_sum_csr(stride, offsets, values))
    return results


@workflow(cases=INDEX_TYPES)
def permutes(index):
    types = (
        (torch.int64, None),
        (torch.int32, torch.float32),
        (torch.float16, torch.float64),
        (torch.float32, torch.float32),
    )
    results = []
    for shape, (value_type, weight_type), repeats in itertools.product(SHAPES, types, [False, True]):
        features, batch, _ = shape
        lengths = random_lengths(shape, index)
        total = int(lengths.sum())
        values = torch.randint(999, (total,)).to(value_type)
        weights = weight_type and torch.randint(999, (total,)).to(weight_type)
        count = None if repeats else total
        order = (torch.randint(features, (7,)) if repeats else torch.randperm(features)).int()
        results.append(ops.permute_2D_sparse_data(order, lengths, values, weights, count))
        if batch:
            flat, segments = lengths.flatten(), lengths.numel()
            results.append(ops.permute_2D_sparse_data_input1D(order, flat, values, batch, weights, count))
            order = (torch.randint(segments, (9,)) if repeats else torch.randperm(segments)).int()
            results.append(ops.permute_1D_sparse_data(order, flat, values, weights, count))
    return results


@workflow
def gradients_of_a_permute():
    lengths = random_lengths(SHAPES[0])
    inputs = [torch.randn(int(lengths.sum()), requires_grad=True) for _ in range(2)]
    return with_gradients(
        ops.permute_2D_sparse_data(torch.randperm(len(lengths)).int(), lengths, *inputs)[1:], inputs
    )


@workflow(cases=INDEX_TYPES)
def padding(index):
    results = []
    for shape, width in itertools.product(SHAPES[:4], [1, 5]):
        offsets = offsets_of(random_lengths(shape, index))
        ids, rows = (
            torch.randint(2**40, (int(offsets[-1]),)),
            torch.randn(int(offsets[-1]), 3, requires_grad=True),
        )
        results += [
            ops.jagged_to_padded_dense(ids, [offsets], [width], -1),
            ops.jagged_1d_to_dense(ids, offsets, width, 7),
        ]
        results.append(with_gradients(ops.jagged_2d_to_dense(rows, offsets, width), rows))
    return results


def nested_offsets(levels):
    offsets = [offsets_of(torch.randint(1, 4, (5,)))]
    while len(offsets) < levels:
        offsets.append(offsets_of(torch.randint(4, (int(offsets[-1][-1]),))))
    return offsets


@workflow(cases={str(levels): {"levels": levels} for levels in (1, 2, 3)})
def several_jagged_dimensions(levels):
    offsets, widths = nested_offsets(levels), [2, 4, 3][:levels]
    values = torch.randn(int(offsets[-1][-1]), 2, requires_grad=True)
    dense = torch.randn(5, *[3] * levels, 2, requires_grad=True)  # FBGEMM leaves unset what `dense` has cut
    return {
        "padded": with_gradients(ops.jagged_to_padded_dense(values, offsets, widths, 1.5), values),
        "jagged": with_gradients(ops.dense_to_jagged(dense, offsets)[0], dense),
        "counted": ops.dense_to_jagged(dense.detach(), offsets, len(values)),
    }


@workflow
def jagged_products():
    results = []
    for shape, heads in itertools.product(SHAPES[:4], [1, 3]):
        offsets = offsets_of(random_lengths(shape))
        vectors = torch.randn((len(offsets) - 1) * heads, 30, requires_grad=True)
        values = torch.randn(int(offsets[-1]), heads * 5, requires_grad=True)
        results.append(
            with_gradients(ops.batched_dense_vec_jagged_2d_mul(vectors, values, offsets), [vectors, values])
        )
    return results


@workflow(cases=FLOAT_TYPES)
def selected_segments(dtype):
    results = []
    for shape in SHAPES[:3]:
        lengths = random_lengths(shape).flatten()
        values = numbers(int(lengths.sum()), 5, dtype=dtype).requires_grad_()
        indices = torch.randint(len(lengths), (11,))
        selected, new_lengths = ops.jagged_index_select(values, lengths, indices)
        results += [with_gradients(selected, values), new_lengths]
        ends = lengths.cumsum(0), new_lengths.cumsum(0)
        for plain in values.detach(), torch.randint(2**40, (len(values), 1)):
            results.append(ops.jagged_index_select_2d_forward_v2(plain, indices, *ends))
    return results


def select_samples_by_permuting(values, lengths, offsets, indices, batch, weights):
    """FBGEMM has keyed_jagged_index_select_dim1 only on a GPU."""
    segments = (torch.arange(0, len(lengths), batch)[:, None] + indices).flatten().int()
    new_lengths, places, _ = ops.permute_1D_sparse_data(segments, lengths, torch.arange(len(values)))
    return [values[places], new_lengths, weights[places]]


def select_samples(select):
    results = []
    for shape, count in itertools.product(SHAPES[:4], [0, 9]):
        lengths = random_lengths(shape, torch.int32).flatten()
        inputs = [numbers(int(lengths.sum())).requires_grad_() for _ in range(2)]
        indices = torch.randint(shape[1], (count,))
        values, new_lengths, weights = select(
            inputs[0], lengths, offsets_of(lengths).long(), indices, shape[1], inputs[1]
        )
        results += [with_gradients([values, weights], inputs), new_lengths]
    return results


@workflow(reference=lambda: select_samples(select_samples_by_permuting))
def selected_samples():
    return select_samples(ops.keyed_jagged_index_select_dim1)


@workflow(cases=FLOAT_TYPES)
def selected_rows(dtype):
    rows, columns = [6, 1, 20], [4, 33, 8]
    results = []
    for counts, side_by_side in ([9, 9, 9], True), ([3, 1, 40], False):
        indices = [torch.randint(n, (count,)) for n, count in zip(rows, counts, strict=True)]
        flat = numbers(sum(r * c for r, c in zip(rows, columns, strict=True)), dtype=dtype).requires_grad_()
        selected = ops.batch_index_select_dim0(flat, torch.cat(indices), counts, rows, columns, side_by_side)
        results.append(with_gradients(selected, flat))
    tables = [numbers(n, 2, c, dtype=dtype).requires_grad_() for n, c in zip(rows, columns, strict=True)]
    indices = [torch.randint(n, (9,)) for n in rows]
    return results, with_gradients(ops.group_index_select_dim0(tables, indices), tables)


@workflow(cases=FLOAT_TYPES)
def permuted_columns(dtype):
    widths, order = [4, 1, 16, 7], [2, 0, 3, 1]
    results = []
    for batch, kind in itertools.product([0, 1, 9], [PermutePooledEmbeddings, PermutePooledEmbeddingsSplit]):
        x = torch.randn(batch, sum(widths)).to(dtype).requires_grad_()
        results.append(with_gradients(kind(widths, order)(x), x))
    lists = PermutePooledEmbeddingsSplit(widths, order).state_dict()
    arguments = [
        lists[name] for name in ("_offset_dim_list", "_permute", "_inv_offset_dim_list", "_inv_permute")
    ]
    results += [op(x.detach(), *arguments) for op in (ops.permute_pooled_embs, ops.permute_pooled_embs_split)]
    return results, lists


@workflow
def merged_outputs():
    cpu = torch.device("cpu")
    return [
        ops.merge_pooled_embeddings(
            [numbers(5, n, dtype=dtype).transpose(0, 1 - dim) for n in (3, 1, 8)], 5, cpu, dim
        )
        for dim, dtype in itertools.product([0, 1], [torch.float32, torch.uint8])
    ]


@workflow(cases=FLOAT_TYPES)
def regrouped_columns(dtype):
    keys, lengths = [["a", "b"], ["c", "d", "e"], ["f"]], [[3, 4], [16, 1, 40], [8]]
    all_groups = (
        [["f", "a"], ["e", "c", "d"], ["b"]],
        [["a", "c"], ["b", "a", "f"], ["d", "e", "a", "f"]],  # with repeats
    )
    results = []
    for groups, batch in itertools.product(all_groups, [1, 6]):
        pooled = [numbers(batch, sum(widths), dtype=dtype).requires_grad_() for widths in lengths]
        arguments = ops.kt_regroup_arguments(pooled[0], keys, lengths, groups)
        results += [arguments, with_gradients(ops.permute_multi_embedding(pooled, *arguments), pooled)]
        results.append(with_gradients(ops.regroup_keyed_tensor(pooled, keys, lengths, groups), pooled))
    twice = [["a", "b"], ["a"]], [[1, 2], [3]], [["b", "a"]]
    return results, ops.kt_regroup_arguments(pooled[0], *twice)
