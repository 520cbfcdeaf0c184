"""Tables that are prepared once, in a TableSet or a module, and features with batches of their own."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, QuantizedEmbeddingBags

ROW_1 = torch.tensor([[1]])


def random_tables(rng, kind):
    tables = []
    for rows, dim in (9, 3), (5, 17), (7, 4):
        shapes = kern.Optimizer(kind).state_shapes(rows, dim)
        state = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        tables.append(kern.Table(rng.standard_normal((rows, dim), np.float32), **state))
    tables[0].remap = rng.integers(-1, 9, 5)
    return tables


@pytest.mark.parametrize("kind", ["sgd", "rowwise_adagrad", "adam", "lars"])
def test_a_set_gives_the_bits_of_its_list(kind):
    rng = np.random.default_rng(1)
    tables = random_tables(rng, kind)
    twins = copy.deepcopy(tables)
    prepared, changing = kern.TableSet(twins), [2, 0]
    for step, features in enumerate([None, None, (1, 1, 0), (1, 1, 0), changing, changing, None] * 2, 1):
        changing.reverse()
        indices = rng.integers(5, size=(2 * len(features or tables), 3))
        bags = kern.Bags(indices, feature_tables=features, pooling=["sum", "mean", "none"][step % 3])
        result = kern.embedding_forward(tables, bags)
        assert np.array_equal(kern.embedding_forward(prepared, bags), result)
        theirs, ours = (kern.embedding_backward(each, bags, result) for each in (tables, prepared))
        used = theirs.offsets[-1]
        assert np.array_equal(ours.offsets, theirs.offsets)
        assert np.array_equal(ours.values[:used], theirs.values[:used])
        for each in tables, prepared:
            kern.embedding_update(each, bags, result, 0.1, kern.Optimizer(kind), step=step)
        assert all(np.array_equal(a.rows, b.rows) for a, b in zip(tables, twins, strict=True))


def test_a_set_is_checked_once():
    prepared = kern.TableSet([np.ones((2, 1), np.float32)] * 2)
    with kern.profile() as profile:
        kern.embedding_forward(prepared, kern.Bags(np.array([[0], [1]])))
    assert "kern_table_set_forward" in profile.trace()
    kept = prepared._preparation._slots[0]
    kern.embedding_forward(prepared, kern.Bags(np.array([[1], [1]])))
    assert kept is not None and prepared._preparation._slots[0] is kept


def test_a_set_refuses_what_its_list_refuses():
    rows, bags, gradient = (
        np.ones((2, 1), np.float32),
        kern.Bags(np.array([[0]])),
        np.ones((1, 1), np.float32),
    )
    prepared = kern.TableSet([rows])
    kern.embedding_update(prepared, bags, gradient, 1)
    with pytest.raises(ValueError, match="variance must not be NULL"):
        kern.embedding_update(prepared, bags, gradient, 1, kern.Optimizer("adagrad"))
    with pytest.raises(ValueError, match="overlaps"):
        kern.embedding_update(prepared, bags, rows[:1], 1)
    with pytest.raises(kern.OutOfRangeError, match="position 0"):
        kern.embedding_forward(prepared, kern.Bags(np.array([[2]])))
    rows.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kern.embedding_update(prepared, bags, gradient, 1)
    assert rows.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="at least one table"):
        kern.TableSet([])
    with pytest.raises(TypeError, match="a list of tables"):
        kern.TableSet(rows)


@pytest.mark.parametrize(
    "move",
    [
        lambda t: t.share_memory_(),
        lambda t: t.resize_(100_000, 2),
        lambda t: t.set_(torch.zeros(3, 5)),
        lambda t: t.t_(),
        lambda t: t.as_strided_((2, 2), (2, 1), 1),
        lambda t: setattr(t, "data", t.half()),
    ],
)
def test_a_set_follows_a_tensor_that_moves(move):
    table = torch.arange(6.0).view(3, 2).clone()
    prepared, bags = kern.TableSet([table]), kern.Bags(ROW_1)
    assert kern.embedding_forward(prepared, bags).tolist() == [[2, 3]]
    move(table)
    for _ in range(2):
        table[1] += 10
        assert_close(kern.embedding_forward(prepared, bags), table[1:2].float())


def test_a_set_refuses_a_tensor_that_has_shrunk():
    table = torch.ones(3, 2)
    prepared = kern.TableSet([table])
    kern.embedding_forward(prepared, kern.Bags(ROW_1))
    table.resize_(1, 2)
    with pytest.raises(kern.OutOfRangeError):
        kern.embedding_forward(prepared, kern.Bags(ROW_1))


def test_each_update_of_a_set_is_a_write_to_autograd():
    table, factor = torch.ones(2, 1), torch.ones(1, requires_grad=True)
    prepared = kern.TableSet([table])
    for _ in range(2):
        loss = (table * factor).sum()
        kern.embedding_update(prepared, kern.Bags(ROW_1), torch.ones(1, 1), 0.1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_set_has_its_own_rows(duplicate):
    rows, bags = np.ones((2, 1), np.float32), kern.Bags(np.array([[1]]))
    prepared = kern.TableSet([rows])
    kern.embedding_forward(prepared, bags)
    twin = duplicate(prepared)
    rows[1] = 5
    assert [kern.embedding_forward(each, bags).item() for each in (prepared, twin)] == [5, 1]


def test_threads_share_a_set_with_different_features():
    prepared = kern.TableSet([np.full((1, 64), t, np.float32) for t in range(2)])

    def look_up(t):
        bags = kern.Bags(np.zeros((64, 8), np.int64), feature_tables=(t % 2,))
        return np.unique(kern.embedding_forward(prepared, bags)).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(look_up, range(200))) == [[0], [8]] * 100


# ---- The modules ----


class Doubled(nn.Module):
    def forward(self, table):
        return 2 * table


def test_parameters_may_be_replaced_between_calls():
    module = EmbeddingBags([(2, 1)])
    module(ROW_1)
    module.weights[0].data = torch.full((2, 1), 2.0)
    assert module(ROW_1).item() == 2
    module.weights[0] = nn.Parameter(torch.full((2, 1), 3.0))
    assert module(ROW_1).item() == 3
    assert torch.func.functional_call(module, {"weights.0": torch.full((2, 1), 4.0)}, (ROW_1,)).item() == 4
    parametrize.register_parametrization(module.weights, "0", Doubled())
    assert module(ROW_1).item() == 6


def test_fused_tables_train_after_they_move():
    module = EmbeddingBags([(2, 1)], optimizer=kern.Optimizer("adagrad"), learning_rate=1)
    twin = copy.deepcopy(module)
    for move in (
        module.float,
        module.share_memory,
        lambda: module.load_state_dict(copy.deepcopy(module.state_dict()), assign=True),
    ):
        for each in module, twin:
            each(ROW_1).sum().backward()
        move()
    assert_close(module.state_dict(), twin.state_dict())
    assert module(ROW_1).item() == twin(ROW_1).item() == module.weights[0][1].item()


@pytest.mark.parametrize("kind", [EmbeddingBags, QuantizedEmbeddingBags])
def test_a_module_keeps_no_replaced_table_alive(kind):
    module = kind([(2, 8)])
    module(ROW_1)
    old = weakref.ref(module.weights[0])
    module.load_state_dict(kind([(2, 8)]).state_dict(), assign=True)
    gc.collect()
    assert old() is None


# ---- A batch size for each feature ----


@pytest.mark.parametrize("order", [None, (2, 0, 3, 1)])
@pytest.mark.parametrize("is_set", [False, True])
def test_features_with_batches_of_their_own(is_set, order):
    torch.manual_seed(2)
    tables = [torch.randn(6, 3), torch.randn(6, 5)]
    leaves = [table.clone().requires_grad_() for table in tables]
    features, batches = (0, 1, 1, 0), (3, 1, 0, 2)
    offsets = torch.tensor([0, 2, 2, 3, 6, 7, 9])
    indices = torch.randint(6, (9,))
    blocks = []
    for table, first, batch in zip(features, accumulate(batches, initial=0), batches, strict=False):
        bags = [indices[offsets[b] : offsets[b + 1]] for b in range(first, first + batch)]
        blocks.append([leaves[table][bag].sum(0) for bag in bags])
    expected = torch.cat([row for f in order or range(4) for row in blocks[f]])

    given = kern.TableSet(tables) if is_set else tables
    bags = kern.Bags(indices, offsets, feature_tables=features, feature_batches=batches, feature_order=order)
    assert_close(kern.embedding_forward(given, bags), expected)
    expected.backward(gradient := torch.randn(20))
    kern.embedding_update(given, bags, gradient, 0.5)
    assert_close(tables, [leaf - 0.5 * leaf.grad for leaf in leaves])


def test_unpooled_and_empty_feature_batches():
    tables = [np.full((2, dim), dim, np.float32) for dim in (1, 2)]
    bags = kern.Bags(np.array([0, 1, 0]), pooling="none", feature_batches=[1, 2])
    assert kern.embedding_forward(tables, bags).tolist() == [[1, 0], [2, 2], [2, 2]]
    empty = kern.Bags(np.zeros(0, np.int64), np.array([0]), feature_batches=[0, 0])
    result = kern.embedding_forward(tables, empty)
    assert result.shape == (0,) and kern.embedding_backward(tables, empty, result).offsets.tolist() == [
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_batches": [1]}, "must have 2 items"),
        ({"feature_batches": [1, 1]}, "add up to 2, but there are 3 bags"),
        ({"feature_batches": [2**62, 2**62]}, "more than the 3 bags"),
        ({"feature_batches": [-1, 4]}, "must not be negative"),
        ({"feature_batches": [1, 2], "feature_order": [1, 1]}, "a second time"),
        ({"feature_batches": [1, 2], "feature_order": [0, 2]}, "there are 2 features"),
    ],
)
def test_bad_feature_batches(options, message):
    with pytest.raises(ValueError, match=message):
        kern.embedding_forward(
            [np.ones((2, 1), np.float32)] * 2, kern.Bags(np.zeros((3, 1), np.int64), **options)
        )


def test_the_gradient_of_feature_batches_is_a_vector():
    tables, bags = [np.ones((2, 2), np.float32)], kern.Bags(np.zeros((3, 1), np.int64), feature_batches=[3])
    with pytest.raises(ValueError, match="a vector of 6 values"):
        kern.embedding_update(tables, bags, np.ones((3, 2), np.float32), 1)
