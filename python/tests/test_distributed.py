"""ShardedEmbeddingBags on gloo. Each rank computes one process's answer too, and compares its own part."""

import os
import signal

import pytest
import torch
import torch.distributed as dist
from distributed_ranks import DIED, ranks  # noqa: F401
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import kern
from kern.torch import EmbeddingBags, FusedOptimizer
from kern.torch.distributed import ShardedEmbeddingBags

# Blocks of rows are uneven, and table 3 leaves the last of three ranks without one.
TABLES = [(50, 8), (11, 3), (7, 5), (2, 4)]
FEATURE_TABLES = [1, 0, 2, 0, 3]
MIXED = {0: "rows", 1: 1, 2: 0, 3: "rows"}
BY_ROWS = dict.fromkeys(range(4), "rows")
ON_RANK_1 = dict.fromkeys(range(4), 1)
ADAGRAD = kern.Optimizer("adagrad", epsilon=1e-4)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def whole_and_sharded(plan, process_group=None, **options):
    torch.manual_seed(1)
    options = {"feature_tables": FEATURE_TABLES, "optimizer": ADAGRAD, "learning_rate": 0.05} | options
    whole = EmbeddingBags(TABLES, **options)
    sharded = ShardedEmbeddingBags(TABLES, plan=plan, process_group=process_group, **options)
    sharded.load_state_dict(whole.state_dict())
    return whole, sharded


def assert_same_state(whole, sharded):
    for name in "weights", "momentum", "variance":
        for theirs, ours, rows in zip(getattr(whole, name), getattr(sharded, name), sharded.local_rows):  # noqa: B905
            close(ours, theirs[rows.start : rows.stop])
    assert (sharded.step, sharded.learning_rate) == (whole.step, whole.learning_rate)


class Batch:
    """The same on all ranks. Bags hold 0 to 3 indices, some of them -1, or up to `beyond` out of range."""

    def __init__(self, seed, size=12, beyond=0):
        generator = torch.Generator().manual_seed(seed)
        lengths = torch.randint(4, (len(FEATURE_TABLES), size), generator=generator)
        self.offsets = nn.functional.pad(lengths.flatten().cumsum(0), (1, 0))
        self.samples = torch.arange(size).repeat(len(lengths)).repeat_interleave(lengths.flatten())
        self.indices = torch.cat(
            [
                torch.randint(-1 - beyond, TABLES[t][0] + beyond, (count,), generator=generator)
                for t, count in zip(FEATURE_TABLES, lengths.sum(1).tolist(), strict=True)
            ]
        )
        self.weights = torch.rand(len(self.indices), generator=generator)
        self.lengths = lengths

    def share(self, start, stop):
        """Which positions these samples have, and their offsets."""
        offsets = nn.functional.pad(self.lengths[:, start:stop].flatten().cumsum(0), (1, 0))
        return (self.samples >= start) & (self.samples < stop), offsets


def train_both(whole, sharded, batch, group=None, weighted=False):
    """One step, in which the ranks' shares are uneven and change, and are sometimes empty."""
    rank, size, samples = dist.get_rank(group), dist.get_world_size(group), batch.lengths.shape[1]
    generator = torch.Generator().manual_seed(len(batch.indices))
    cuts = [0, *sorted(torch.randint(samples + 1, (size - 1,), generator=generator).tolist()), samples]
    positions, offsets = batch.share(*cuts[rank : rank + 2])
    own = positions if whole.pooling == "none" else slice(*cuts[rank : rank + 2])
    all_weights = batch.weights.clone().requires_grad_() if weighted else None
    weights = batch.weights[positions].requires_grad_() if weighted else None

    expected = whole(batch.indices, batch.offsets, all_weights)
    index_type = [torch.int32, torch.int64][rank % 2]
    actual = sharded(batch.indices[positions].to(index_type), offsets.to(index_type), weights)
    close(actual, expected[own])

    gradient = torch.randn(expected.shape, generator=generator) / 4
    expected.backward(gradient / size)
    actual.backward(gradient[own])
    if weighted:
        close(weights.grad, all_weights.grad[positions] * size)


def match_one_process(pooling):
    for plan in None, MIXED, BY_ROWS, ON_RANK_1:
        whole, sharded = whole_and_sharded(plan, pooling=pooling)
        start = whole.weights[0].clone()
        for step in range(20):
            train_both(whole, sharded, Batch(step), weighted=step % 2)
        assert (whole.weights[0] - start).abs().mean() > 0.01
        assert_same_state(whole, sharded)


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("size", [2, 3])
def test_twenty_steps_match_one_process(ranks, size, pooling):
    ranks.run(size, match_one_process, pooling)


def match_with_other_options():
    kinds = "sgd", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "lars"
    for optimizer in (
        kern.Optimizer(kind, weight_decay=0.01, epsilon=1e-4, max_gradient=0.1) for kind in kinds
    ):
        whole, sharded = whole_and_sharded(MIXED, optimizer=optimizer, pooling="mean")
        facades = FusedOptimizer(whole), FusedOptimizer(sharded)
        schedules = [torch.optim.lr_scheduler.ExponentialLR(facade, 0.5) for facade in facades]
        for step in range(3):
            train_both(whole, sharded, Batch(step), weighted=True)
            for stepped in *facades, *schedules:
                stepped.step()
        assert sharded.learning_rate == 0.05 / 8
        assert_same_state(whole, sharded)

    for plan in MIXED, BY_ROWS, ON_RANK_1:
        for pooling in "mean", "none":
            whole, sharded = whole_and_sharded(plan, bad_indices="skip", pooling=pooling)
            batch = Batch(0, beyond=20)
            batch.indices[:4] = torch.tensor([2**31 - 1, -(2**31), 2**30, -2])
            train_both(whole, sharded, batch, weighted=True)
            train_both(whole, sharded, Batch(0, size=0), weighted=True)
            assert_same_state(whole, sharded)

    whole, sharded = whole_and_sharded(MIXED, dtype=torch.bfloat16, optimizer=kern.Optimizer())
    assert sharded.weights[0].dtype == torch.bfloat16
    train_both(whole, sharded, Batch(0))


def test_optimizers_schedules_skipping_and_bfloat16(ranks):
    ranks.run(3, match_with_other_options)


def match_in_other_layouts():
    torch.manual_seed(dist.get_rank())
    bags = torch.randint(2, (5 * (dist.get_rank() + 1), 3))
    offsets = torch.arange(len(bags) + 1) * 3
    layouts = [
        (bags,),
        (bags, None, torch.rand(bags.shape).double()),
        (bags.flatten(), offsets, torch.rand(bags.numel())),
    ]
    for pooling in "sum", "mean", "none":
        whole, sharded = whole_and_sharded(MIXED, pooling=pooling)
        for layout in layouts:
            close(sharded(*layout), whole(*layout))
            close(torch.compile(sharded, backend="eager")(*layout), whole(*layout))
        assert not sharded.eval()(bags).requires_grad
        with pytest.raises(kern.OutOfRangeError, match=r"rank 0: .*offsets"):
            sharded(torch.cat([bags.flatten(), bags[0]]), offsets)


def test_bags_without_offsets_positions_in_no_bag_and_compiling(ranks):
    ranks.run(2, match_in_other_layouts)


def match_in_a_subgroup():
    group = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="not a member"):
            ShardedEmbeddingBags(TABLES, process_group=group)
        return
    whole, sharded = whole_and_sharded(MIXED, group)
    for step in range(3):
        train_both(whole, sharded, Batch(step), group)
    assert_same_state(whole, sharded)


def test_a_subgroup(ranks):
    ranks.run(3, match_in_a_subgroup)


def match_with_sparse_gradients():
    # A shard's gradient often has one row, and may be narrower than another table's.
    bags = ShardedEmbeddingBags([(4, 2), (4, 8)], plan={0: 0})
    bags(torch.tensor([[0], [0]])).sum().backward()
    if dist.get_rank() == 0:
        close(torch.zeros(4, 2).add_(bags.weights[0].grad), torch.tensor([[1.0, 1], [0, 0], [0, 0], [0, 0]]))

    for plan in MIXED, ON_RANK_1:
        whole, sharded = whole_and_sharded(plan, optimizer=None, pooling="mean")
        optimizer = torch.optim.SGD([*whole.parameters(), *sharded.parameters()], lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            train_both(whole, sharded, Batch(step), weighted=True)
            optimizer.step()
        assert_same_state(whole, sharded)

    replicated = DistributedDataParallel(ShardedEmbeddingBags([(6, 2)], plan={0: "rows"}))
    with pytest.raises(ValueError, match="wrap only the dense part"):
        replicated(torch.tensor([[0]]))


def test_sparse_gradients_for_torch_optim(ranks):
    ranks.run(3, match_with_sparse_gradients)


class Model(nn.Module):
    """It has dense parameters both before and after the lookup."""

    def __init__(self, bags):
        super().__init__()
        torch.manual_seed(2)
        self.gate, self.bags, self.top = nn.Linear(1, 1), bags, nn.Linear(28, 1)

    def forward(self, indices, offsets, weights):
        return self.top(self.bags(indices, offsets, self.gate(weights[:, None])[:, 0])).square().mean()


def match_under_ddp():
    whole, sharded = map(Model, whole_and_sharded(MIXED, pooling="mean"))
    ddp = DistributedDataParallel(sharded, bucket_cap_mb=1e-6)
    optimizer = torch.optim.SGD([*whole.parameters(), *ddp.parameters()], lr=0.05)
    share = 12 // dist.get_world_size()
    for step in range(20):
        batch = Batch(step)
        positions, offsets = batch.share(share * dist.get_rank(), share * (dist.get_rank() + 1))
        if step == 10:
            with pytest.raises(kern.OutOfRangeError, match="rank 1"):
                ddp(batch.indices[positions] + 99 * (dist.get_rank() == 1), offsets, batch.weights[positions])
        optimizer.zero_grad()
        whole(batch.indices, batch.offsets, batch.weights).backward()
        ddp(batch.indices[positions], offsets, batch.weights[positions]).backward()
        optimizer.step()
    assert_same_state(whole.bags, sharded.bags)
    close(list(sharded.parameters()), list(whole.parameters()))


@pytest.mark.parametrize("size", [2, 3])
def test_a_whole_model_under_ddp_matches_one_process(ranks, size):
    ranks.run(size, match_under_ddp)


def scale_and_clip():
    whole, sharded = whole_and_sharded(MIXED)
    optimizers = FusedOptimizer(whole), FusedOptimizer(sharded)
    for step in range(3):
        for seed in range(2):
            train_both(whole, sharded, Batch(2 * step + seed))
        close(*(optimizer.clip_grad_norm_(0.5) for optimizer in optimizers))
        for optimizer in optimizers:
            optimizer.step()
    assert sharded.step == 3

    # The gradient of the first feature reaches only rank 1.
    batch, scaler, gradient = Batch(0), torch.GradScaler("cpu"), torch.ones(12, 28)
    gradient[:, 0] = torch.inf if dist.get_rank() == 0 else 1
    scaler.scale((sharded(batch.indices, batch.offsets) * gradient).sum()).backward()
    scaler.step(optimizers[1])
    scaler.update()
    assert scaler.get_scale() == 2**15
    sharded(batch.indices, batch.offsets).backward(gradient)
    with pytest.raises(kern.OutOfRangeError, match=r"rank 1: .* must be finite"):
        optimizers[1].step()
    assert_same_state(whole, sharded)


def test_ranks_accumulate_clip_and_skip_together(ranks):
    ranks.run(3, scale_and_clip)


def refuse_what_reaches_one_rank():
    adam = kern.Optimizer("adam", max_gradient=1e35)
    bags = ShardedEmbeddingBags([(1, 1), (1, 1)], plan={0: 0, 1: 1}, optimizer=adam)
    indices = torch.zeros(2, 1, dtype=torch.int64)
    for gradient, weight in (torch.inf, 1), (1e30, 1), (1, torch.nan), (1, 1e30):
        with pytest.raises(kern.OutOfRangeError, match="rank 1"):
            bags(indices, None, torch.tensor([[1.0], [weight]])).backward(torch.tensor([[1.0, gradient]]))
        assert bags.step == 0
    bags(indices[0], torch.tensor([0, 1, 1])).backward(torch.tensor([[1, torch.nan]]))  # of an empty bag
    assert bags.step == 1


def test_all_ranks_refuse_the_gradients_that_the_kernel_does(ranks):
    ranks.run(2, refuse_what_reaches_one_rank)


def scale_parameters():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    bags, own_row = ShardedEmbeddingBags([(2, 1)]), torch.tensor([[dist.get_rank()]])
    with pytest.raises(RuntimeError, match="ShardedGradScaler"):
        torch.GradScaler("cpu").scale(bags(own_row).sum()).backward()
    nn.init.ones_(bags.weights[0])
    optimizer, scaler = torch.optim.SGD(bags.parameters(), 0.5), ShardedGradScaler("cpu")
    for factor in 1e38 if dist.get_rank() else 1, 1:
        optimizer.zero_grad()
        scaler.scale(bags(own_row).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15 and bags.weights[0].item() == 0.75


def test_shards_without_an_optimizer_need_a_scaler_that_spans_the_ranks(ranks):
    ranks.run(2, scale_parameters)


# ---- Plans ----


def placed(tables, plan):
    bags = ShardedEmbeddingBags(tables, plan=plan, optimizer=kern.Optimizer("adam"))
    held = sum(x.untyped_storage().nbytes() for x in (*bags.weights, *bags.momentum, *bags.variance))
    return bags.plan, bags.local_rows, held


def test_a_plan_by_size_and_its_override(ranks):
    tables = [(10, 2), (100, 2), (30, 2), (25, 2), (5, 2)]
    plans, rows, held = zip(*ranks.run(3, placed, tables, None), strict=True)
    assert plans == ({0: 2, 1: "rows", 2: 0, 3: 1, 4: 2},) * 3
    assert [own[1] for own in rows] == [range(34), range(34, 68), range(68, 100)]
    assert held == tuple(3 * 8 * count for count in (34 + 30, 34 + 25, 32 + 15))

    plans, _, held = zip(*ranks.run(3, placed, tables, {1: 0, 2: 0, 3: 1, 4: 1, 0: 1}), strict=True)
    assert held == (3 * 8 * 130, 3 * 8 * 40, 0)
    assert ranks.run(2, placed, tables, {1: 0, 4: "rows"})[0][0] == {0: 1, 1: 0, 2: 1, 3: 1, 4: "rows"}


def peak_bytes():
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def growth_of_peak(tables, plan):
    ShardedEmbeddingBags([(9, 2)]).state_dict()
    before = peak_bytes()
    ShardedEmbeddingBags(tables, plan=plan, optimizer=kern.Optimizer()).state_dict()
    return peak_bytes() - before


def test_a_rank_never_holds_more_than_its_shards(ranks):
    ranks.stop()  # for fresh peaks
    growths = ranks.run(3, growth_of_peak, [(3 << 18, 32), (1 << 18, 32)], {1: 0})
    for growth, own_megabytes in zip(growths, [64, 32, 32], strict=True):
        assert own_megabytes / 2 < growth / 2**20 < own_megabytes + 14


def first_weights(plan):
    torch.manual_seed(3)
    return [
        table.numpy()
        for table in ShardedEmbeddingBags([(9000, 2)] * 2, plan=plan).requires_grad_(False).weights
    ]


def test_first_weights_do_not_depend_on_the_ranks(ranks):
    (alone,) = ranks.run(1, first_weights, None)
    parts = ranks.run(3, first_weights, {0: "rows", 1: 2})
    for t, table in enumerate(map(torch.from_numpy, alone)):
        assert torch.equal(torch.cat([torch.from_numpy(part[t]) for part in parts]), table)
        assert float(table.std()) == pytest.approx(1, abs=0.03)
    assert len(torch.cat([torch.from_numpy(table) for table in alone]).unique(dim=0)) == 18000


# ---- Failures ----


def refuse_bad_arguments():
    for on_rank_1, kind, message in [
        ({"plan": {0: 3}}, ValueError, r"rank 1: plan\[0\] must be 'rows' or a rank from 0 to 2, not 3"),
        ({"plan": {0: "columns"}}, ValueError, "rank 1: .* not 'columns'"),
        ({"plan": {4: 0}}, ValueError, "rank 1: plan names table 4"),
        ({"plan": [0, 1]}, TypeError, "rank 1: plan must be a dict"),
        ({"pooling": "max"}, ValueError, "rank 1: pooling must be"),
        ({"device": "nowhere"}, RuntimeError, "rank 1: .*nowhere"),
        ({"plan": ON_RANK_1}, ValueError, "ranks disagree on plan: .* on rank 0, but .* on rank 1"),
        ({"tables": TABLES[:2]}, ValueError, "ranks disagree on tables"),
        ({"optimizer": ADAGRAD}, ValueError, "ranks disagree on optimizer"),
        ({"dtype": torch.float16}, ValueError, "ranks disagree on dtype"),
    ]:
        with pytest.raises(kind, match=message):
            ShardedEmbeddingBags(**{"tables": TABLES} | (on_rank_1 if dist.get_rank() == 1 else {}))


def test_bad_arguments_on_one_rank_raise_on_all(ranks):
    ranks.run(3, refuse_bad_arguments)


def test_no_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        ShardedEmbeddingBags(TABLES)


def refuse_bad_batches():
    whole, sharded = whole_and_sharded(MIXED, pooling="mean")
    indices, offsets = torch.ones(20, dtype=torch.int64), torch.arange(11) * 2

    def changed(tensor, position, value):
        return tensor.index_fill(0, torch.tensor(position), value)

    def fail(arguments, kind, message):
        with pytest.raises(kind, match=message) as caught:
            sharded(*(arguments if dist.get_rank() == 2 else (indices, offsets)))
        return str(caught.value)

    # Table 0 has blocks of 17 rows: 50 is in the last block but not in the table, and 51 is past all blocks.
    bad = [(changed(indices, 13, index), offsets) for index in (50, 51, 2**32 + 1, -2)]
    bad += [(changed(indices, at, index), offsets) for at, index in [(0, 11), (8, 7), (19, 2)]]
    bad += [(indices, changed(offsets, at, offset)) for at, offset in [(0, -1), (5, 3), (10, 21)]]
    bad += [(indices, offsets[:-1]), (indices.float(), offsets), (indices,)]
    for arguments in bad:
        with pytest.raises((ValueError, TypeError)) as alone:
            whole(*arguments)
        assert fail(arguments, alone.type, None) == f"rank 2: {alone.value}"

    fail(bad[0], kern.OutOfRangeError, "rank 2: feature 3, position 13: index 50 is outside table 0")
    fail(([1, 2], offsets), TypeError, "rank 2: indices must be a tensor, not list")
    fail((indices, offsets.to("meta")), ValueError, "rank 2: offsets must be on the module's device")
    fail((indices, offsets, torch.ones(3)), ValueError, "rank 2: sample_weights must")
    fail(
        (indices, offsets, torch.ones(20)),
        ValueError,
        "has_sample_weights: False on rank 0, but True on rank 2",
    )
    with torch.set_grad_enabled(dist.get_rank() != 2):
        fail((indices, offsets), ValueError, "ranks disagree on grad_enabled")

    assert_same_state(whole, sharded)
    train_both(whole, sharded, Batch(0))
    assert_same_state(whole, sharded)


def test_a_bad_batch_on_one_rank_raises_on_all_and_changes_nothing(ranks):
    ranks.run(3, refuse_bad_batches)


def lose_rank_1(when, store):
    _, sharded = whole_and_sharded(MIXED)
    batch = Batch(0)
    rows = sharded(batch.indices, batch.offsets)

    arrived = dist.FileStore(str(store))
    arrived.set(str(dist.get_rank()), "")
    if dist.get_rank() == 1:
        arrived.wait(["0", "2"])
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="gloo"):
        sharded(batch.indices, batch.offsets) if when == "forward" else rows.sum().backward()
    return sharded.step


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_a_killed_rank_raises_on_the_others(ranks, when, tmp_path):
    assert ranks.run(3, lose_rank_1, when, tmp_path / "store") == [0, DIED, 0]


def takes_the_caches_options_but_cannot_prefetch():
    _, sharded = whole_and_sharded(MIXED, cache=0.5, cache_policy="lfu", host_state=True)
    assert (sharded.cache, sharded.cache_policy, sharded.host_state) == (0.5, "lfu", True)
    with pytest.raises(NotImplementedError, match="cannot prefetch"):
        sharded.prefetch(torch.zeros(5, 1, dtype=torch.int64))


def test_the_caches_options(ranks):
    ranks.run(2, takes_the_caches_options_but_cannot_prefetch)
