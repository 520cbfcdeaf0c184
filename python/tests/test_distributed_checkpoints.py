"""Checkpoints of ShardedEmbeddingBags, which resume on any number of ranks."""

import copy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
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
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

import kern
from kern.torch import EmbeddingBags, FusedOptimizer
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


class Run:
    """A sharded model with its optimizer, and the same in one process."""

    def __init__(self, plan, is_fused, group=None):
        self.whole, sharded = whole_and_sharded(plan, group, optimizer=ADAM if is_fused else None)
        self.model, self.group = nn.Sequential(sharded), group
        self.optimizer, self.whole_optimizer = (
            FusedOptimizer(each) if is_fused else torch.optim.Adagrad(each.parameters(), 0.05, eps=1e-4)
            for each in (self.model, self.whole)
        )

    def train(self, steps):
        for step in steps:
            train_both(self.whole, self.model[0], Batch(step), self.group)
            for optimizer in self.optimizer, self.whole_optimizer:
                with torch.sparse.check_sparse_tensor_invariants():
                    optimizer.step()
                optimizer.zero_grad()
        assert_same_state(self.whole, self.model[0])
        return self

    def state(self, **options):
        return get_state_dict(self.model, self.optimizer, options=StateDictOptions(**options))

    def load(self, state, **options):
        model, optimizer = state
        options = StateDictOptions(**options)
        set_model_state_dict(self.model, model, options=options)
        # PyTorch cannot load a whole state into an optimizer that has no tensors, as plain SGD has none.
        if not (options.full_state_dict and self.model[0].optimizer):
            set_optimizer_state_dict(self.model, self.optimizer, optimizer, options=options)


def through_files(old, new, folder):
    dcp.save(dict(zip("mo", old.state(), strict=True)), checkpoint_id=folder, process_group=old.group)
    state = dict(zip("mo", new.state(), strict=True))
    dcp.load(state, checkpoint_id=folder, process_group=old.group)
    new.load(state.values())


def through_host_copies(old, new, folder):
    dcp.async_save(dict(zip("mo", old.state(cpu_offload=True), strict=True)), checkpoint_id=folder).result()
    state = dict(zip("mo", new.state(), strict=True))
    dcp.load(state, checkpoint_id=folder)
    new.load(state.values())


def through_whole_tables(old, new, folder):
    state = old.state(full_state_dict=True)
    close({key[2:]: value for key, value in state[0].items()}, dict(old.whole.state_dict()))
    new.load(state, full_state_dict=True)


def through_rank_0(old, new, folder):
    state = old.state(full_state_dict=True, cpu_offload=True)
    assert bool(state[0]) == (dist.get_rank() == 0)
    new.load(state, full_state_dict=True, broadcast_from_rank0=True)


def through_a_file_for_each_rank(old, new, folder):
    path = folder / f"{dist.get_rank()}.pt"
    torch.save([old.model.state_dict(), old.optimizer.state_dict()], path)
    for part, state in zip((new.model, new.optimizer), torch.load(path), strict=True):
        part.load_state_dict(state)


def resume_by(route, is_fused, folder, group=None):
    old = Run(MIXED, is_fused, group).train(range(3))
    new = Run(
        MIXED if route is through_a_file_for_each_rank else {0: 1, 1: "rows", 2: 1, 3: 0}, is_fused, group
    )
    route(old, new, folder)
    new.whole, new.whole_optimizer = old.whole, old.whole_optimizer
    new.train(range(3, 6))


@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "sparse"])
@pytest.mark.parametrize(
    "route",
    [through_files, through_host_copies, through_whole_tables, through_rank_0, through_a_file_for_each_rank],
)
def test_every_route_resumes(ranks, route, is_fused, tmp_path):
    ranks.run(3, resume_by, route, is_fused, tmp_path)


def resume_in_a_subgroup(folder):
    group = dist.new_group([1, 2])
    for route in (through_files, through_whole_tables) if dist.get_rank() > 0 else ():
        resume_by(route, True, folder, group)


def test_a_subgroup_resumes(ranks, tmp_path):
    ranks.run(3, resume_in_a_subgroup, tmp_path)


def load_from_rank_0_onto_meta():
    whole, _ = whole_and_sharded(MIXED, optimizer=ADAM)
    sharded = ShardedEmbeddingBags(TABLES, plan=MIXED, device="meta", **OPTIONS)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(sharded, {} if dist.get_rank() else whole.state_dict(), options=options)
    train_both(whole, sharded, Batch(0))
    close(
        dict(get_model_state_dict(sharded, options=StateDictOptions(full_state_dict=True))),
        dict(whole.state_dict()),
    )


def test_a_plain_model_on_rank_0_fills_a_sharded_one_on_meta(ranks):
    ranks.run(2, load_from_rank_0_onto_meta)


def refuse_other_tables(path):
    _, sharded = whole_and_sharded(BY_ROWS)
    with pytest.raises(RuntimeError, match=r"weights\.0 holds other rows here"):
        sharded.load_state_dict(whole_and_sharded(ON_RANK_1)[1].state_dict())
    with pytest.raises(RuntimeError, match=r"weights\.0 must have the whole table's 50 rows"):
        sharded.load_state_dict(sharded.state_dict() | {"weights.0": sharded.weights[0]})
    with pytest.raises(ValueError, match="ranks disagree on the entries to load"):
        sharded.load_state_dict(dict(list(sharded.state_dict().items())[dist.get_rank() :]))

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


def load_own_file():
    bags = ShardedEmbeddingBags([(3, 2), (2, 1)], optimizer=ADAM, plan={0: "rows", 1: 1})
    bags.load_state_dict(torch.load(f"{FIXTURE}-rank{dist.get_rank()}.pt"))
    return [tensor.flatten().tolist() for tensor in (*bags.weights, *bags.momentum, *bags.variance)]


def test_the_first_format_of_a_file_for_each_rank_still_loads(ranks):
    """The same two ranks gave their state_dicts to torch.save()."""
    parts = zip(*ranks.run(2, load_own_file), strict=True)
    assert [first + second for first, second in parts] == load_fixture(EmbeddingBags)
