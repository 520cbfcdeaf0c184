"""Checkpoints of ShardedEmbeddingBags, which resume on any number of ranks."""

import copy
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from distributed_ranks import ranks  # noqa: F401
from test_distributed import (
    BY_ROWS,
    FEATURE_TABLES,
    MIXED,
    ON_RANK_1,
    TABLES,
    Batch,
    assert_same_state,
    close,
    train_both,
    whole_and_sharded,
)
from torch import nn

import kern
from kern.torch import EmbeddingBags
from kern.torch.distributed import ShardedEmbeddingBags

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")

# It has state for each weight and for each row, and needs the step.
ADAM = kern.Optimizer("partial_rowwise_adam", epsilon=1e-4)
OPTIONS = {"feature_tables": FEATURE_TABLES, "optimizer": ADAM}
FIXTURE = Path(__file__).parent / "fixtures" / "sharded-v1"


def load(module, path):
    state = module.state_dict()
    dcp.load(state, checkpoint_id=path)
    module.load_state_dict(state)
    return module


def train_and_save(path):
    whole, sharded = whole_and_sharded(MIXED, optimizer=ADAM)
    assert {k: v.shape for k, v in sharded.state_dict().items()} == {
        k: v.shape for k, v in whole.state_dict().items()
    }
    for step in range(5):
        train_both(whole, sharded, Batch(step))
    dcp.save(sharded.state_dict(), checkpoint_id=path)
    return {key: value.numpy() for key, value in whole.state_dict().items()}


def resume(path, plan, uninterrupted):
    whole = EmbeddingBags(TABLES, **OPTIONS)
    whole.load_state_dict({key: torch.from_numpy(value) for key, value in uninterrupted.items()})
    sharded = load(ShardedEmbeddingBags(TABLES, plan=plan, **OPTIONS), path)
    for step in range(5, 10):
        train_both(whole, sharded, Batch(step))
    assert sharded.step == 10
    assert_same_state(whole, sharded)


def test_one_from_two_ranks_resumes_anywhere(ranks, tmp_path):
    uninterrupted = ranks.run(2, train_and_save, tmp_path)[0]
    for size, plan in (3, BY_ROWS), (3, ON_RANK_1), (2, None), (1, None):
        ranks.run(size, resume, tmp_path, plan, uninterrupted)

    plain = load(EmbeddingBags(TABLES, **OPTIONS), tmp_path)
    close(dict(plain.state_dict()), {key: torch.from_numpy(value) for key, value in uninterrupted.items()})


def round_trip(path, optimizer):
    """Through a parent module, with a table of no rows, and while the tables change."""

    def new(plan):
        bags = ShardedEmbeddingBags([(7, 2), (0, 2), (3, 2)], plan=plan, optimizer=optimizer)
        return nn.Sequential(bags).requires_grad_(False)

    model = new({0: "rows", 1: "rows", 2: 1})
    for table, rows in zip(model[0].weights, model[0].local_rows, strict=True):
        table.copy_(torch.tensor(rows)[:, None])
    snapshot = copy.deepcopy(model.state_dict())
    saving = dcp.async_save(model.state_dict(), checkpoint_id=path)
    model[0].reset_parameters()
    saving.result()

    model.load_state_dict(snapshot)
    other = load(new({0: 0, 1: 1, 2: "rows"}), path)
    for bags in model[0], other[0]:
        for table, rows in zip(bags.weights, bags.local_rows, strict=True):
            assert table.tolist() == [[row, row] for row in rows]


@pytest.mark.parametrize("optimizer", [ADAM, None])
def test_saving_in_the_background(ranks, tmp_path, optimizer):
    ranks.run(2, round_trip, tmp_path, optimizer)


def refuse_other_tables(path):
    _, sharded = whole_and_sharded(BY_ROWS)
    with pytest.raises(RuntimeError, match=r"weights\.0 is Shard.* but this rank holds rows"):
        sharded.load_state_dict(whole_and_sharded(ON_RANK_1)[1].state_dict())
    with pytest.raises(RuntimeError, match=r"weights\.0 must have the whole table's 50 rows"):
        sharded.load_state_dict(sharded.state_dict() | {"weights.0": sharded.weights[0]})
    with pytest.raises(NotImplementedError, match="one rank's part of a table"):
        sharded.state_dict()["weights.0"].sum()

    dcp.save(sharded.state_dict(), checkpoint_id=path)
    with pytest.raises(dcp.CheckpointException, match="Size mismatch"):
        load(ShardedEmbeddingBags([(51, 8)]), path)


def test_a_state_of_other_tables_is_refused(ranks, tmp_path):
    ranks.run(2, refuse_other_tables, tmp_path)


def load_fixture(kind, **options):
    """Two ranks saved it, with the plan {0: "rows", 1: 1}. Each tensor counts up from 100, 200, and so on."""
    bags = load(kind([(3, 2), (2, 1)], optimizer=ADAM, **options), FIXTURE)
    assert (bags.step, bags.learning_rate) == (7, 0.25)
    return [tensor.flatten().tolist() for tensor in (*bags.weights, *bags.momentum, *bags.variance)]


def load_fixture_by_rows():
    return load_fixture(ShardedEmbeddingBags, plan={0: "rows", 1: "rows"})


def test_the_first_format_still_loads(ranks):
    expected = [[100 * (i + 1) + j for j in range(count)] for i, count in enumerate([6, 2, 6, 2, 3, 2])]
    assert load_fixture(EmbeddingBags) == expected
    assert [sum(parts, []) for parts in zip(*ranks.run(3, load_fixture_by_rows), strict=True)] == expected  # noqa: RUF017
