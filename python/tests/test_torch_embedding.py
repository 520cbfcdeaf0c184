"""EmbeddingBags, against PyTorch's lookups and optimizers."""

import copy
import pickle
import re
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from distributed_ranks import end_group
from torch import nn, optim
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, FusedOptimizer, convert

TABLES = [(11, 4), (7, 6)]
FEATURES = [0, 1, 0]
ADAM = kern.Optimizer("adam")
fused_and_not = pytest.mark.parametrize("optimizer", [None, ADAM], ids=["sparse", "fused"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def bags(optimizer=None, **options):
    return EmbeddingBags(TABLES, feature_tables=FEATURES, optimizer=optimizer, **options)


def batch(size=5):
    offsets = nn.functional.pad(torch.randint(4, (size * len(FEATURES),)).cumsum(0), (1, 0))
    return torch.randint(7, (int(offsets[-1]),)), offsets


def reference(weights, indices, offsets, sample_weights=None, mode="sum", sparse=False):
    size, pooled = (len(offsets) - 1) // len(FEATURES), []
    for table, (first, last) in zip(FEATURES, pairwise(range(0, len(offsets), size)), strict=True):
        part = slice(offsets[first], offsets[last])
        factors = None if sample_weights is None else sample_weights[part]
        starts = offsets[first:last] - offsets[first]
        pooled.append(
            nn.functional.embedding_bag(
                indices[part], weights[table], starts, mode=mode, sparse=sparse, per_sample_weights=factors
            )
        )
    return torch.cat(pooled, 1)


def copies(module):
    return [table.detach().clone().requires_grad_() for table in module.weights]


def loss(pooled):
    return pooled.sin().sum()


def train(module, steps=2):
    for _ in range(steps):
        loss(module(*batch())).backward()
    return module


def assert_continues_alike(module, other):
    indices, offsets = batch()
    for each in (module, other):
        loss(each(indices, offsets)).backward()
    assert_close(other.state_dict(), module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize(
    ("kind", "theirs"),
    [("sgd", optim.SGD), ("adagrad", optim.Adagrad), ("adam", optim.SparseAdam)],
)
@pytest.mark.parametrize("is_fused", [False, True])
def test_training_follows_a_schedule_as_pytorch_does(is_fused, kind, theirs, pooling):
    module = bags(
        kern.Optimizer(kind, epsilon=1e-10) if is_fused else None, pooling=pooling, learning_rate=0.1
    )
    expected = copies(module)
    options = {"lr": 0.1} | ({} if kind == "sgd" else {"eps": 1e-10})
    ours = FusedOptimizer(module) if is_fused else theirs(module.parameters(), **options)
    schedules = [optim.lr_scheduler.StepLR(o, 1, 0.5) for o in (ours, theirs(expected, **options))]
    for _ in range(3):
        indices, offsets = batch()
        results = module(indices, offsets), reference(expected, indices, offsets, mode=pooling, sparse=True)
        assert_close(*results)
        for result, schedule in zip(results, schedules, strict=True):
            schedule.optimizer.zero_grad()
            loss(result).backward()
            with torch.sparse.check_sparse_tensor_invariants():
                schedule.optimizer.step()
            schedule.step()
    assert_close(list(module.weights), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gradients_are_sparse_and_coalesced(dtype):
    module, (indices, offsets) = bags(dtype=dtype), batch()
    expected = [table.detach().float().requires_grad_() for table in module.weights]
    loss(module(indices, offsets)).backward()
    loss(reference(expected, indices, offsets)).backward()
    for table, theirs in zip(module.weights, expected, strict=True):
        assert table.grad.is_coalesced() and (table.grad.indices().diff() > 0).all()
        assert_close(table.grad.to_dense(), theirs.grad.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_half_tables(dtype):
    module = bags(ADAM, learning_rate=0.5, dtype=dtype)
    wide, (indices, offsets) = copy.deepcopy(module).float(), batch()
    for each in (module, wide):
        loss(each(indices, offsets)).backward()
    assert_close(module.state_dict(), wide.to(dtype).state_dict())
    assert wide.momentum[0].dtype == torch.float32


def test_unpooled_rows_and_bags_of_equal_length():
    module, indices = EmbeddingBags([(9, 3)], pooling="none"), torch.randint(9, (4, 2), dtype=torch.int32)
    rows = module.weights[0][indices]
    assert_close(module(indices), rows.flatten(0, 1))
    module.pooling = "sum"
    assert_close(module(indices), rows.sum(1))


@fused_and_not
@pytest.mark.parametrize("is_frozen", [False, True])
def test_sample_weights_get_gradients(optimizer, is_frozen):
    module, (indices, offsets) = bags(optimizer).requires_grad_(not is_frozen), batch()
    factors = torch.rand(len(indices), requires_grad=True)
    (expected,) = torch.autograd.grad(loss(reference(copies(module), indices, offsets, factors)), factors)
    loss(module(indices, offsets, factors)).backward()
    assert_close(factors.grad, expected)
    assert module.step == (optimizer is not None and not is_frozen)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("rows", [[0], [0, 2]])
def test_a_step_on_a_narrow_table_changes_only_its_rows(dim, rows):
    module = EmbeddingBags([(4, dim), (4, 8)])
    expected = copies(module)[0].detach()
    expected[rows] -= 1
    module(torch.tensor([rows, rows])).sum().backward()
    assert module.weights[0].grad.values().stride() == (dim, 1)
    optim.SGD(module.parameters(), lr=1).step()
    assert torch.equal(module.weights[0], expected)


def test_sparse_gradients_accumulate():
    module, batches = bags(), [batch(), batch()]
    expected = copies(module)
    for each in batches:
        loss(module(*each)).backward()
        loss(reference(expected, *each)).backward()
    assert_close([table.grad.to_dense() for table in module.weights], [table.grad for table in expected])


def test_a_frozen_table_gets_no_gradient():
    module = bags()
    module.weights[0].requires_grad = False
    assert [table.grad is None for table in train(module).weights] == [True, False]


def test_only_training_updates_fused_tables():
    model = nn.ModuleList([module := bags(ADAM)])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not module(*batch()).requires_grad
    assert not model.eval()[0](*batch()).requires_grad
    assert module.train()(*batch()).requires_grad
    assert not model.requires_grad_(False)[0](*batch()).requires_grad


def test_torch_optim_leaves_fused_tables_alone():
    module = train(bags(ADAM))
    before = copies(module)
    optim.AdamW(module.parameters(), lr=1, weight_decay=0.5).step()
    assert_close(list(module.weights), before, rtol=0, atol=0)


def test_distributed_data_parallel_leaves_fused_tables_alone(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags, self.top = bags(ADAM), nn.Linear(14, 1)

        def forward(self, indices, offsets):
            return self.top(self.bags(indices, offsets))

    alone = copy.deepcopy(model := Model())
    assert not list(model.buffers())  # or each forward would broadcast them
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        torch.manual_seed(2)
        train(alone)
        torch.manual_seed(2)
        train(nn.parallel.DistributedDataParallel(model))
    finally:
        end_group()
    assert_close(model.state_dict(), alone.state_dict())


def test_two_forwards_before_a_backward():
    module, batches = bags(kern.Optimizer(), learning_rate=0.5), [batch(), batch()]
    expected = copies(module)
    for result in [module(*each) for each in batches]:
        loss(result).backward()
    sum(loss(reference(expected, *each)) for each in batches).backward()
    assert_close(list(module.weights), [table - 0.5 * table.grad for table in expected])


@fused_and_not
def test_modified_indices_are_noticed(optimizer):
    module, (indices, offsets) = bags(optimizer), batch()
    result = module(indices, offsets)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss(result).backward()
    assert module.step == 0


@fused_and_not
@pytest.mark.parametrize("size", [0, 2])
def test_no_indices(optimizer, size):
    module, offsets = bags(optimizer), torch.zeros(3 * size + 1, dtype=torch.int64)
    before, result = copies(module), module(offsets[:0], offsets)
    assert_close(result, torch.zeros(size, 14))
    loss(result).backward()
    assert_close(list(module.weights), before)


def test_bad_indices():
    indices = torch.tensor([[0], [7], [1]])
    with pytest.raises(kern.OutOfRangeError, match="7"):
        bags(ADAM)(indices)
    assert not bags(ADAM, bad_indices="skip")(indices)[0, 4:10].any()


@pytest.mark.parametrize("make", [bags, lambda: convert(bags()), lambda: convert(nn.EmbeddingBag(7, 2))])
def test_a_bad_batch(make):
    module, (indices, offsets) = make(), batch()
    with pytest.raises(TypeError, match="indices must be of type Tensor, not ndarray"):
        module(indices.numpy(), offsets)
    with pytest.raises(TypeError, match="offsets must be of type Tensor, not list"):
        module(indices, offsets.tolist())
    with pytest.raises(ValueError, match=r"shape of (indices|input), \(3, 2\), not \(2, 3\)"):
        module(indices[:6].view(3, 2), None, torch.ones(2, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": []}, "at least one table"),
        ({"tables": (3, 4)}, r"list of \(rows, dim\) pairs"),
        ({"tables": [(3, 0)]}, "dim >= 1"),
        ({"feature_tables": [2]}, "there are 2 tables"),
        ({"pooling": "max"}, "pooling must be"),
        ({"bad_indices": "clamp"}, "bad_indices must be"),
        ({"optimizer": "adam"}, "kern.Optimizer"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": torch.inf}, "learning_rate"),
        ({"cache": 0.5}, "needs an optimizer"),
        ({"cache": 0.5, "optimizer": ADAM, "cache_policy": "fifo"}, "cache_policy must be"),
        ({"optimizer": ADAM, "host_state": True}, "need a cache"),
        ({"cache": 2, "optimizer": ADAM}, "share"),
        ({"dtype": torch.float64}, "dtype must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EmbeddingBags(**{"tables": TABLES} | options)


def test_a_schedule_survives_a_checkpoint():
    module = bags(ADAM)
    first = FusedOptimizer(module)
    module.learning_rate = 0.25
    second = FusedOptimizer(restored := bags(ADAM))
    second.load_state_dict(first.state_dict())
    assert restored.learning_rate == 0.25
    restored, second = pickle.loads(pickle.dumps((restored, second)))
    optim.lr_scheduler.ConstantLR(second, 0.5)
    assert restored.learning_rate == 0.125
    with pytest.raises(ValueError, match="no EmbeddingBags with an optimizer"):
        FusedOptimizer(bags())
    with pytest.raises(TypeError, match="model must be of type Module"):
        FusedOptimizer(module.parameters())


def loaded(module, assign=False, device=None):
    new = bags(module.optimizer, device=device)
    if device and not assign:
        new.to_empty(device="cpu")
    new.load_state_dict(copy.deepcopy(module.state_dict()), assign=assign)
    return new


@fused_and_not
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: copy.deepcopy(module).share_memory(),
        loaded,
        lambda module: loaded(module, device="meta"),
        lambda module: loaded(module, assign=True, device="meta"),
    ],
    ids=["deepcopy", "pickle", "share_memory", "load", "to_empty", "assign"],
)
def test_a_duplicate_trains_on_alike(optimizer, duplicate):
    module = train(bags(optimizer, learning_rate=0.3))
    module.zero_grad()
    assert_continues_alike(module, duplicate(module))


@fused_and_not
def test_the_meta_device_gives_shapes(optimizer):
    indices, offsets = batch()
    assert bags(optimizer).to("meta")(indices.to("meta"), offsets.to("meta")).shape == (5, 14)


def test_a_wrong_state_is_refused():
    with pytest.raises(RuntimeError, match=r"(?s)Unexpected.*momentum.0.*variance.0 must have the shape"):
        bags(kern.Optimizer("rowwise_adagrad")).load_state_dict(bags(ADAM).state_dict())
    with pytest.raises(RuntimeError, match="step must be a tensor, not int"):
        bags(ADAM).load_state_dict(bags(ADAM).state_dict() | {"step": 3})
    missing, _ = bags(ADAM).load_state_dict(bags(kern.Optimizer()).state_dict(), strict=False)
    assert missing == ["momentum.0", "momentum.1", "variance.0", "variance.1"]


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
@fused_and_not
def test_large_tables_ask_for_huge_pages(optimizer):
    module = EmbeddingBags([(1 << 16, 16)], optimizer=optimizer)
    assert "hg" in mapping_flags(module.weights[0].data_ptr())
    assert "hg" in mapping_flags(module.half().weights[0].data_ptr())


def mapping_flags(address):
    maps = Path("/proc/self/smaps").read_text()
    for start, end, flags in re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps):
        if int(start, 16) <= address < int(end, 16):
            return flags.split()
