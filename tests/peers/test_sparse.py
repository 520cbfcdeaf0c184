"""Checks the sparse operators against fbgemm_gpu, and AUC against scikit-learn."""

import itertools
from ctypes import c_int32, c_int64, c_size_t, c_void_p

import torch
from binding import FLOAT_TYPES, TYPES, kern, rows_of, sized, struct
from sklearn.metrics import roc_auc_score
from torch.nn import functional
from torch.testing import assert_close

OFFSETS, LENGTHS, STARTS = range(3)
PERMUTE, UNPERMUTE = range(2)
FEATURES, BATCH, LONGEST = 5, 33, 12
INDEX_TYPES = torch.int32, torch.int64
fbgemm = torch.ops.fbgemm

Jagged = struct(
    (c_size_t, "size"),
    (c_int64, "features batch"),
    (c_void_p, "bounds values"),
    (c_int64, "count dim"),
    (c_void_p, "weights"),
    (c_int32, "form bounds_type type reserved"),
)
BucketizeOptions = struct((c_size_t, "size"), (c_void_p, "destinations positions"))


def jagged(form, bounds, values, weights=None, features=1):
    return sized(
        Jagged,
        features=features,
        batch=(bounds.numel() - (form == OFFSETS)) // features,
        bounds=bounds,
        values=values,
        count=len(values),
        dim=values.shape[1:].numel(),
        weights=weights,
        form=form,
        bounds_type=TYPES[bounds.dtype],
        type=TYPES[values.dtype],
    )


def random_lengths(*shape, dtype=torch.int64):
    return torch.randint(LONGEST + 1, shape, dtype=dtype)


def offsets_of(lengths):
    return functional.pad(lengths.flatten().cumsum(0), (1, 0)).to(lengths.dtype)


def room_for(*tensors):
    """Outputs shaped like the tensors. They are filled, so that one that kern leaves alone cannot pass."""
    return [torch.full(x.shape, 77, dtype=x.dtype) for x in tensors]


def assert_equal(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0)


def test_offsets():
    for dtype, n in itertools.product(INDEX_TYPES, (0, 1, 100_000)):
        lengths = random_lengths(n, dtype=dtype)
        theirs = fbgemm.asynchronous_complete_cumsum(lengths)
        offsets, back = room_for(theirs, lengths)
        kern.lengths_to_offsets(dtype, lengths, n, offsets)
        kern.offsets_to_lengths(dtype, theirs, n, back)
        assert_equal((offsets, back), (theirs, lengths))


def test_combine():
    lengths = [random_lengths(BATCH - f, dtype=INDEX_TYPES[f % 2]) for f in range(FEATURES)]
    indices = [torch.randint(10**6, (int(x.sum()),), dtype=INDEX_TYPES[len(x) % 3 % 2]) for x in lengths]
    weights = [torch.randn(len(x) * (f % 2)) for f, x in enumerate(indices)]
    has_end = torch.arange(FEATURES) < 2
    offsets = [offsets_of(x)[: len(x) + int(end)] for x, end in zip(lengths, has_end, strict=True)]
    by_offsets, by_lengths = (indices, offsets, weights, has_end), (indices, lengths, weights)
    for form, padded_batch, theirs in (
        (OFFSETS, 0, fbgemm.tbe_input_combine(*by_offsets)),
        (OFFSETS, BATCH, fbgemm.padding_fused_tbe_input_combine(*by_offsets, BATCH)),
        (LENGTHS, 0, fbgemm.tbe_input_combine_with_length(*by_lengths)),
        (LENGTHS, BATCH, fbgemm.padding_fused_tbe_input_combine_with_length(*by_lengths, BATCH)),
    ):
        srcs = [
            jagged(
                form if form == LENGTHS or has_end[f] else STARTS,
                (lengths if form == LENGTHS else offsets)[f],
                indices[f],
                weights[f] if f % 2 else None,
            )
            for f in range(FEATURES)
        ]
        ours = room_for(*theirs)
        kern.jagged_concat(srcs, FEATURES, padded_batch, jagged(form, ours[1], ours[0], ours[2]))
        assert_equal(ours, theirs)


def test_permute():
    for dtype, (theirs_permute, shape) in itertools.product(
        INDEX_TYPES,
        ((fbgemm.permute_2D_sparse_data, (FEATURES, BATCH)), (fbgemm.permute_1D_sparse_data, (BATCH,))),
    ):
        lengths = random_lengths(*shape, dtype=dtype)
        values, weights = torch.randint(10**6, (int(lengths.sum()),), dtype=dtype), torch.randn(lengths.sum())
        order = torch.randint(len(lengths), (2 * len(lengths),), dtype=torch.int32)
        theirs = theirs_permute(order, lengths, values, weights)
        ours, needed = room_for(*theirs), torch.tensor(0)
        src = jagged(LENGTHS, lengths, values, weights, len(lengths))
        kern.jagged_permute(src, order.dtype, order, jagged(LENGTHS, *ours, len(order)), needed)
        assert_equal(ours, theirs)
        assert needed == len(theirs[1])


def test_bucketize():
    for dtype, ranks in itertools.product(INDEX_TYPES, (1, 3, 8)):
        lengths = random_lengths(FEATURES * BATCH, dtype=dtype)
        blocks, count = torch.randint(1, 200, (FEATURES,), dtype=dtype), int(lengths.sum())
        indices, weights = torch.randint(-20, 150 * ranks, (count,), dtype=dtype), torch.randn(count)
        indices[indices == -1] = 0  # kern keeps -1, which names no row
        theirs = fbgemm.block_bucketize_sparse_features(lengths, indices, True, True, blocks, ranks, weights)
        *arrays, positions, destinations = ours = room_for(*theirs)
        src, dst = (
            jagged(LENGTHS, lengths, indices, weights, FEATURES),
            jagged(LENGTHS, *arrays, ranks * FEATURES),
        )
        options = sized(BucketizeOptions, destinations=destinations, positions=positions)
        kern.jagged_bucketize(src, ranks, blocks.tolist(), dst, options)
        assert_equal(ours, theirs)


def test_dense():
    for dtype, dim, width in itertools.product((*FLOAT_TYPES, torch.int64), (1, 19), (7, LONGEST + 2)):
        offsets = offsets_of(random_lengths(BATCH))
        values = (100 * torch.randn(offsets[-1], dim)).to(dtype)
        dense = fbgemm.jagged_to_padded_dense(values, [offsets], [width], 9.0)
        back = fbgemm.dense_to_jagged(dense, [offsets])[0]
        ours = room_for(dense, back)
        kern.jagged_to_dense(jagged(OFFSETS, offsets, values), [width], 9.0, ours[0], dense.numel())
        kern.dense_to_jagged(dense, dense.numel(), [width], jagged(OFFSETS, offsets, ours[1]))
        assert_equal(ours, (dense, back))


def test_stacked_keys():
    lengths, widths = random_lengths(FEATURES, BATCH), torch.randint(1, LONGEST + 3, (FEATURES,)).tolist()
    keys = offsets_of(lengths.sum(1)).tolist()
    for theirs_pad, values in (
        (fbgemm.stacked_jagged_1d_to_dense, torch.randint(10**6, (keys[-1],))),
        (fbgemm.stacked_jagged_2d_to_dense, torch.randn(keys[-1], 19)),
    ):
        theirs = torch.cat([x.flatten() for x in theirs_pad(values, lengths, keys, widths, 0)])
        (ours,) = room_for(theirs)
        kern.jagged_to_dense(
            jagged(LENGTHS, lengths, values, features=FEATURES), widths, 0.0, ours, len(ours)
        )
        assert_equal(ours, theirs)


def test_product():
    for heads, dim, width in itertools.product((1, 3), (5, 64), (7, LONGEST + 2)):
        offsets = offsets_of(random_lengths(BATCH))
        values = torch.randn(offsets[-1], heads * dim, requires_grad=True)
        vectors = torch.randn(BATCH * heads, width, requires_grad=True)
        out = fbgemm.batched_dense_vec_jagged_2d_mul(vectors, values, offsets)
        upstream = torch.randn_like(out)
        theirs = out.detach(), *torch.autograd.grad(out, (vectors, values), upstream)
        ours, shared = room_for(*theirs), (jagged(OFFSETS, offsets, values), heads, vectors, width)
        kern.jagged_product(*shared, ours[0])
        kern.jagged_product_backward(*shared, upstream, *ours[1:])
        assert_close(ours, theirs)


def test_columns():
    for dtype in FLOAT_TYPES:
        widths, order = torch.randint(1, 70, (FEATURES,)), torch.randperm(FEATURES)
        parts = [torch.randn(BATCH, width).to(dtype) for width in widths]
        merged = fbgemm.merge_pooled_embeddings(parts, BATCH, torch.device("cpu")).requires_grad_()
        permuted = fbgemm.permute_pooled_embs_auto_grad(
            merged, offsets_of(widths), order, offsets_of(widths[order]), order.argsort()
        )
        upstream = torch.randn_like(permuted)
        theirs = merged.detach(), permuted.detach(), *torch.autograd.grad(permuted, merged, upstream)
        ours = room_for(*theirs)
        kern.columns_concat([rows_of(x) for x in parts], FEATURES, rows_of(ours[0]))
        kern.columns_permute(rows_of(merged), widths, order, FEATURES, c_int32(PERMUTE), rows_of(ours[1]))
        kern.columns_permute(rows_of(upstream), widths, order, FEATURES, c_int32(UNPERMUTE), rows_of(ours[2]))
        assert_equal(ours, theirs)


def test_auc():
    tasks = 3
    for dtype, n, weighted in itertools.product(FLOAT_TYPES, (50, 300_000), (False, True)):
        labels = torch.randint(2, (tasks, n))
        predictions = (labels + 2 * torch.randn(tasks, n)).to(dtype)  # halves have many ties
        weights = torch.rand(tasks, n) if weighted else torch.ones(tasks, n)
        ours = torch.zeros(tasks, dtype=torch.float64)
        kern.auc(dtype, predictions, labels.dtype, labels, weights if weighted else None, tasks, n, ours)
        theirs = [
            roc_auc_score(labels[t], predictions[t].double(), sample_weight=weights[t].double())
            for t in range(tasks)
        ]
        assert_close(ours.tolist(), theirs, rtol=0, atol=1e-12)
