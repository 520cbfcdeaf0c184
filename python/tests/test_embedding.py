"""Lookups and training, against plain loops and torch.optim."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import kern

INDICES, OFFSETS = np.int64([0, 2, 2, -1, 1, 3, 0]), np.int32([0, 2, 2, 4, 5, 6, 7])
FEATURE_TABLES = [1, 0, 1]


@pytest.fixture
def tables(rng):
    return [rng.standard_normal(shape, np.float32) for shape in ((3, 4), (5, 6))]


def pooled(tables, weights, is_mean):
    features = []
    for f, t in enumerate(FEATURE_TABLES):
        bags = []
        for start, end in itertools.pairwise(OFFSETS[2 * f : 2 * f + 3]):
            rows = [tables[t][INDICES[p]] * weights[p] for p in range(start, end) if INDICES[p] >= 0]
            bags.append(sum(rows, 0 * tables[t][0]) / (max(end - start, 1) if is_mean else 1))
        features.append(torch.stack(bags))
    return torch.cat(features, 1)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_forward_and_backward(kind, pooling, tables, rng):
    weights, gradient = rng.standard_normal(7, np.float32), rng.standard_normal((2, 16), np.float32)
    *theirs, their_weights = (torch.tensor(x, requires_grad=True) for x in (*tables, weights))
    expected = pooled(theirs, their_weights, pooling == "mean")
    expected.backward(torch.from_numpy(gradient))

    ours = [kind(table) for table in tables]
    bags = kern.Bags(
        kind(INDICES),
        kind(OFFSETS),
        sample_weights=kind(weights),
        feature_tables=FEATURE_TABLES,
        pooling=pooling,
    )
    assert_allclose(np.asarray(kern.embedding_forward(ours, bags)), expected.detach(), atol=1e-6)
    found = kern.embedding_backward(ours, bags, kind(gradient), sample_weight_gradient=True)
    assert_allclose(np.asarray(found.sample_weight_gradient), their_weights.grad, atol=1e-5)
    for table, (start, end) in zip(theirs, itertools.pairwise(np.asarray(found.offsets)), strict=True):
        dense = np.zeros(table.shape)
        dense[np.asarray(found.rows)[start:end]] = np.asarray(found.values)[start:end, : table.shape[1]]
        assert_allclose(dense, table.grad, atol=1e-6)

    kern.embedding_update(ours, bags, kind(gradient), 0.5)
    for table, before in zip(tables, theirs, strict=True):
        assert_allclose(table, before.detach() - 0.5 * before.grad, atol=1e-6)


@pytest.mark.parametrize(
    "optimizer, theirs, settings",
    [
        (kern.Optimizer("sgd", weight_decay=0.1), torch.optim.SGD, {"weight_decay": 0.1}),
        (kern.Optimizer("adagrad", epsilon=0.1), torch.optim.Adagrad, {"eps": 0.1}),
        (kern.Optimizer("adam", beta1=0, beta2=0.5), torch.optim.Adam, {"betas": (0.0, 0.5)}),
        (
            kern.Optimizer("adam", decay="decoupled", weight_decay=0.2),
            torch.optim.AdamW,
            {"weight_decay": 0.2},
        ),
    ],
)
def test_optimizers(optimizer, theirs, settings, rng):
    rows = rng.standard_normal((3, 5), np.float32)
    parameter = torch.tensor(rows, requires_grad=True)
    theirs = theirs([parameter], lr=0.1, **settings)
    state = {name: np.zeros(shape, np.float32) for name, shape in optimizer.state_shapes(3, 5).items()}
    for step in (1, 2, 3):
        gradient = rng.standard_normal((3, 5), np.float32)
        bags = kern.Bags(np.arange(3), pooling="none")
        kern.embedding_update([kern.Table(rows, **state)], bags, gradient, 0.1, optimizer, step=step)
        parameter.grad = torch.from_numpy(gradient)
        theirs.step()
    assert_allclose(rows, parameter.detach(), atol=1e-5)
    assert pickle.loads(pickle.dumps(optimizer)) == optimizer


@pytest.mark.parametrize(
    "name, shapes",
    [
        ("sgd", {}),
        ("rowwise_adagrad", {"variance": (3,)}),
        ("partial_rowwise_adam", {"momentum": (3, 5), "variance": (3,)}),
        ("lamb", {"momentum": (3, 5), "variance": (3, 5)}),
        ("lars", {"momentum": (3, 5)}),
        ("partial_rowwise_lamb", {"momentum": (3, 5), "variance": (3,)}),
    ],
)
def test_each_optimizer_fills_exactly_its_state(name, shapes):
    optimizer, rows = kern.Optimizer(name), np.ones((3, 5), np.float32)
    assert optimizer.state_shapes(3, 5) == shapes
    room = {key: np.zeros(30, np.float32) for key in shapes}
    table = kern.Table(rows, **{key: room[key][: np.prod(shape)] for key, shape in shapes.items()})
    kern.embedding_update(
        [table], kern.Bags(np.arange(3), pooling="none"), rows.copy(), 0.1, optimizer, step=1
    )
    assert (rows < 1).all()
    assert [np.count_nonzero(room[key]) for key in shapes] == [np.prod(shape) for shape in shapes.values()]


def test_packed_pruned_and_unpooled(tables):
    packed = kern.pack_rows(tables[1][:, :5], "q4")
    rows, indices = kern.unpack_rows(packed, "q4", dim=5), np.int32([[0, 4], [1, 1]])
    assert_allclose(kern.embedding_bag(packed, indices, format="q4", dim=5), rows[indices].sum(1), atol=1e-6)
    pruned = kern.Table(tables[0], remap=np.int32([2, -1]))
    bags = kern.Bags(np.int64([0, 1, 2]), pooling="none", bad_indices="skip")
    found = kern.embedding_forward([pruned], bags, dtype="float16")
    assert_array_equal(found, np.float16([tables[0][2], [0] * 4, [0] * 4]))


def test_a_bad_index_changes_nothing(tables):
    before = tables[0].copy()
    with pytest.raises(IndexError, match="position 1"):
        kern.embedding_update(tables[:1], kern.Bags(np.int64([[0, 3]])), np.ones((1, 4), np.float32), 1)
    assert_array_equal(tables[0], before)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_bad_gradient_changes_nothing(bad):
    table = kern.Table(np.ones((3, 4), np.float32), variance=np.zeros((3, 4), np.float32))
    bags, gradient = kern.Bags(np.int64([[0], [2]])), np.float32([[1, 1, 1, 1], [1, 1, bad, 1]])
    with pytest.raises(kern.OutOfRangeError, match=r"position 1: gradient\[1, 2\]"):
        kern.embedding_update([table], bags, gradient, 0.1, kern.Optimizer("adagrad"))
    assert (table.rows == 1).all() and not table.variance.any()
    assert_array_equal(kern.embedding_backward([table], bags, gradient).values, gradient)


def test_small_updates_of_a_16_bit_table_add_up():
    rows, bags = torch.ones(1, 1000, dtype=torch.bfloat16), kern.Bags(torch.tensor([[0]]))
    for _ in range(300):
        kern.embedding_update([rows], bags, torch.ones(1, 1000), 0.001)
    assert rows.float().mean().item() == pytest.approx(0.7, abs=0.005)


@pytest.mark.parametrize(("offsets", "sums"), [([0, 2], [4, 6, 8, 10]), ([1, 3], [12, 14, 16, 18])])
def test_offsets_leave_indices_out_only_in_a_partial_batch(offsets, sums):
    rows, batch = np.arange(12, dtype=np.float32).reshape(3, 4), (np.arange(3), np.array(offsets))
    for refused in (
        lambda: kern.embedding_bag(rows, *batch),
        lambda: kern.embedding_forward([rows], kern.Bags(*batch)),
        lambda: kern.embedding_backward([rows], kern.Bags(*batch), ONE),
        lambda: kern.embedding_update([rows], kern.Bags(*batch), ONE, 1),
    ):
        with pytest.raises(kern.OutOfRangeError, match=r"leaves out some of the 3 indices.*partial"):
            refused()
    assert kern.embedding_bag(rows, *batch, partial=True).tolist() == [sums]
    assert kern.embedding_forward([rows], kern.Bags(*batch, partial=True)).tolist() == [sums]


ROWS, PAIR, ONE = np.ones((3, 4), np.float32), np.int64([[0, 1]]), np.ones((1, 4), np.float32)


def update(table, gradient=ONE, kind="sgd"):
    kern.embedding_update([table], kern.Bags(PAIR), gradient, 0.1, kern.Optimizer(kind))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: kern.embedding_bag(ROWS, PAIR[0]), "without offsets, indices must have 2 dimensions"),
        (lambda: kern.embedding_bag(ROWS, PAIR[0], np.int64([])), "offsets must have 1 dimension"),
        (lambda: kern.embedding_bag(ROWS, PAIR[0], np.int64([0, 3])), "offsets"),
        (lambda: kern.embedding_bag(ROWS, ONE), "index_type must be i32 or i64"),
        (lambda: kern.embedding_bag(ROWS, PAIR, sample_weights=ONE), r"indices, \(1, 2\), not \(1, 4\)"),
        (lambda: kern.embedding_bag(ROWS, PAIR, sample_weights=ROWS[:2, :1]), r"\(1, 2\), not \(2, 1\)"),
        (lambda: kern.embedding_bag(ROWS, PAIR, sample_weights=ONE[0, :2]), r"\(1, 2\), not \(2,\)"),
        (lambda: kern.embedding_bag(kern.pack_rows(ROWS), PAIR), "need their format"),
        (lambda: kern.embedding_bag(ROWS, PAIR, dim=3), "dim must be the 4 columns"),
        (lambda: kern.embedding_forward([], kern.Bags(PAIR)), "at least one table"),
        (
            lambda: kern.embedding_forward([ROWS, ROWS], kern.Bags(PAIR)),
            "1 bags cannot be shared evenly by 2",
        ),
        (
            lambda: kern.embedding_forward([ROWS], kern.Bags(PAIR, feature_tables=[1])),
            r"feature_tables\[0\] is 1",
        ),
        (lambda: update(np.broadcast_to(ROWS, (3, 4))), "rows is read-only"),
        (lambda: update(np.asfortranarray(ROWS)), "rows is written in place"),
        (lambda: update(ROWS.copy(), ROWS), "gradient"),
        (lambda: update(ROWS.copy(), kind="adagrad"), "variance"),
        (
            lambda: update(kern.Table(ROWS.copy(), variance=ONE), kind="adagrad"),
            "variance must have 12 elements",
        ),
        (lambda: kern.Optimizer("adadelta"), "kind must be 'sgd', "),
        (lambda: kern.Optimizer(beta1=2), r"beta1 must be in \[0, 1\), not 2"),
        (lambda: kern.Optimizer(beta2=1), "beta2 must be in"),
        (lambda: kern.Optimizer(epsilon=-1), "epsilon must be finite and not negative"),
        (lambda: kern.Optimizer(weight_decay=np.inf), "weight_decay must be finite"),
        (lambda: kern.Optimizer(trust=np.nan), "trust must be finite"),
        (lambda: kern.Optimizer(max_gradient=-1), "max_gradient must not be negative"),
        (lambda: kern.auc(ONE[0], PAIR[0]), "labels must have 4 elements"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_auc(kind):
    assert kern.auc(kind(np.float32([0.1, 0.4, 0.35, 0.8])), kind(np.uint8([0, 0, 1, 1]))) == 0.75
