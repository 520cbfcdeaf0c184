"""kern.fbgemm's training tables on CUDA, against the bits that the CPU's kernels give for NumPy's arrays."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

import kern
from kern.fbgemm import _training_dense
from kern.fbgemm._training import SplitTableBatchedEmbeddingBagsCodegen
from kern.fbgemm._types import CacheAlgorithm, ComputeDevice, EmbeddingLocation, EmbOptimType, SparseType

pytestmark = pytest.mark.cuda

DEVICE, MANAGED, CACHING = (EmbeddingLocation(number) for number in range(3))
SHAPES, FEATURES, BATCH, WIDTH = [(300, 8), (100, 4), (100, 4)], [0, 1, 0, 2], 6, 24
ADAM = kern.Optimizer("adam")
PLACEMENTS = {
    "device": ([DEVICE] * 3, {}),
    "host_state": ([DEVICE] * 3, {"uvm_non_rowwise_momentum": True}),
    "managed": ([MANAGED] * 3, {}),
    "lru": ([CACHING] * 3, {"cache_sets": 1}),
    "lfu": ([CACHING] * 3, {"cache_algorithm": CacheAlgorithm.LFU}),
    "mixed": ([CACHING, DEVICE, MANAGED], {}),
    "enforced_hbm": ([CACHING] * 3, {"enforce_hbm": True}),
}


def host(tensor):
    return tensor.detach().cpu().numpy().copy()


def draw(device):
    offsets = pad(torch.randint(1, 5, (BATCH * len(FEATURES),)).cumsum(0), (1, 0))
    return torch.randint(100, (int(offsets[-1]),)).to(device), offsets.to(device)


def build(device, locations=(CACHING,) * 3, **options):
    specs = [(*shape, where, ComputeDevice.CUDA) for shape, where in zip(SHAPES, locations, strict=True)]
    return SplitTableBatchedEmbeddingBagsCodegen(
        specs, FEATURES, optimizer=EmbOptimType.ADAM, device=device, **options
    )


class Pair:
    """A module on the device, and the same tables in NumPy's arrays."""

    def __init__(self, device, *args, **options):
        self.device, self.step, self.module = device, 0, build(device, *args, **options)
        self.module.init_embedding_weights_uniform(-1, 1)
        self.views = self.module.split_embedding_weights()  # TorchRec keeps these for good
        self.tables = [
            kern.Table(host(rows), momentum=np.zeros(shape, np.float32), variance=np.zeros(shape, np.float32))
            for rows, shape in zip(self.views, SHAPES, strict=True)
        ]

    def train(self, batch=None):
        batch = batch or draw(self.device)
        bags, weights = kern.Bags(*map(host, batch), feature_tables=FEATURES), torch.ones(len(batch[0]))
        weights, gradient = weights.to(self.device).requires_grad_(), torch.randn(BATCH, WIDTH)
        pooled = self.module(*batch, weights)
        assert np.array_equal(host(pooled), kern.embedding_forward(self.tables, bags))
        pooled.backward(gradient.to(self.device))
        self.step += 1
        options = {"step": self.step, "sample_weight_gradient": True}
        expected = kern.embedding_update(self.tables, bags, host(gradient), 0.01, ADAM, **options)
        assert np.array_equal(host(weights.grad), expected)
        return self

    def agrees(self):
        states = self.module.split_optimizer_states()
        return all(
            np.array_equal(host(ours), theirs)
            for view, state, table in zip(self.views, states, self.tables, strict=True)
            for ours, theirs in zip([view, *state], [table.rows, table.momentum, table.variance], strict=True)
        )

    def rows_fetched(self):
        info = self.module.cache_info()
        return info.hits + info.misses


@pytest.mark.parametrize(("locations", "options"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_every_placement_trains_alike(device, locations, options):
    pair = Pair(device, locations, **options).train().train()
    pair.module.flush()
    assert pair.agrees()
    info = pair.module.cache_info()
    assert (info is not None) == (CACHING in locations and "enforce_hbm" not in options)
    if info:
        assert info.slots == (32 if "cache_sets" in options else 64 if DEVICE in locations else 128)


@pytest.mark.parametrize("frozen", [{0}, {0, 1, 2}])
def test_frozen_tables_keep_their_rows_in_a_cache(device, frozen):
    pair, holders = Pair(device).train(), [torch.nn.Linear(1, 1) for _ in SHAPES]
    pair.module.follow(holders)
    for table in frozen:
        holders[table].requires_grad_(False)
    before = [host(view) for view in pair.views]
    for _ in range(11):  # more than the cache has tickets
        pair.module(*draw(device)).sum().backward()
    assert {t for t, view in enumerate(pair.views) if np.array_equal(host(view), before[t])} == frozen


def test_a_prefetched_batch_is_fetched_once(device, new_stream):
    """As in TorchRec's pipeline, the next batch is fetched on a side stream, with offsets of its own."""
    pair, plain = Pair(device, prefetch_pipeline=True), Pair(device)
    batches = [draw(device) for _ in range(11)]  # more than the cache has tickets
    for batch, following in zip([None, *batches], [*batches, None], strict=True):
        if following:
            with new_stream():
                pair.module.prefetch(following[0][:], following[1].clone())
        if batch:
            pair.train(batch)
            plain.train(batch)
    assert pair.rows_fetched() == plain.rows_fetched()
    pair.module.flush()
    assert pair.agrees()


def test_results_do_not_depend_on_prefetches(device):
    pair, (first, second) = Pair(device), (draw(device), draw(device))
    for _ in range(10):
        pair.module.prefetch(*first)
    pair.train(second).module.prefetch(*second)
    second[0].copy_(second[0].flip(0))
    pair.train(second).train(first).module.flush()
    assert pair.agrees()


class Slice(torch.nn.Parameter):
    """TorchRec makes its parameters of a subclass too."""


WRITES = {
    "view": lambda module, view: view.mul_(2),
    "data": lambda module, view: view.data.mul_(2),
    "data_of_a_part": lambda module, view: view[:][:, :].data.mul_(2),
    "out": lambda module, view: torch.mul(view.clone(), 2, out=view),
    "list": lambda module, view: torch._foreach_mul_([view], 2),
    "inference_mode": torch.inference_mode()(lambda module, view: view[:].mul_(2)),
    "parameter": lambda module, view: torch.nn.Parameter(view).data.mul_(2),
    "slice": lambda module, view: module.weights_uvm[: view.numel()].as_subclass(Slice).data.mul_(2),
    "dlpack": lambda module, view: torch.from_dlpack(view).mul_(2),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_needs_no_flush(device, write):
    pair, batch = Pair(device), draw(device)
    write(pair.train(batch).module, pair.views[0])
    pair.tables[0].rows[:] *= 2
    assert pair.train(batch).agrees()


def saved_and_loaded(view):
    torch.save(view, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("read", [copy.deepcopy, saved_and_loaded, lambda view: torch.tensor(view.tolist())])
def test_a_read_needs_no_flush(device, read):
    pair = Pair(device).train()
    rows = read(pair.views[0])
    assert type(rows) is torch.Tensor and np.array_equal(host(rows), pair.tables[0].rows)


def test_training_keeps_its_rows_cached(device):
    pair, batch = Pair(device, cache_load_factor=1.0), draw(device)
    misses = pair.train(batch).module.cache_info().misses
    pair.module.zero_grad()
    assert pair.module.split_embedding_weights()[0].detach().shape == SHAPES[0]
    assert pair.train(batch).module.cache_info().misses == misses


def test_an_extensions_write_past_the_cache_is_an_error(device):
    pair, batch = Pair(device), draw(device)
    pair.train(batch).module.reset_cache_states()  # TorchRec does so before a load, which may be partial
    assert pair.agrees()
    pair.train(batch)
    for view, table in zip(pair.views, pair.tables, strict=True):
        kern.transpose(torch.ones(view.shape[::-1], device=device), out=view)
        table.rows.fill(1)
    with pytest.raises(RuntimeError, match=r"call flush\(\) before"):
        pair.module(*batch)
    pair.module.reset_cache_states()
    assert pair.train(batch).agrees()


def test_evictions_reach_cached_rows(device):
    pair, batch = Pair(device), draw(device)
    rows = batch[0][:2]
    pair.train(batch).module.reset_embedding_weight_momentum(rows, *map(torch.tensor, ([0, 2], [0], [0])))
    for array in pair.tables[0].rows, pair.tables[0].momentum, pair.tables[0].variance:
        array[host(rows)] = 0
    pair.train(batch).module.flush()
    assert pair.agrees()


@pytest.mark.parametrize("by_state_dict", [False, True])
def test_a_copy_has_the_cached_updates(device, by_state_dict):
    pair = Pair(device).train()
    if by_state_dict:
        (twin := build(device)).load_state_dict(pair.module.state_dict())
    else:
        twin = copy.deepcopy(pair.module)
    pair.module, pair.views = twin, twin.split_embedding_weights()
    assert pair.train().agrees() and twin.cache_info()


def test_a_cache_of_another_precision_is_refused(device):
    with pytest.raises(NotImplementedError, match="cache_precision"):
        build(device, cache_precision=SparseType.FP16)


def test_bad_ids_are_counted(device):
    module, (indices, offsets) = build(device), draw(device)
    indices[:3] = 300
    with pytest.warns(RuntimeWarning, match="3 ids so far"):
        module(indices, offsets).sum().backward()
    assert module.bounds_check_warning.item() == 3


def test_dense_tables(device):
    module = _training_dense.DenseTableBatchedEmbeddingBagsCodegen(SHAPES, FEATURES, use_cpu=True).to(device)
    batch, gradient = draw(device), torch.randn(BATCH, WIDTH)
    module(*batch).backward(gradient.to(device))
    expected = [np.zeros(shape, np.float32) for shape in SHAPES]
    kern.embedding_update(expected, kern.Bags(*map(host, batch), feature_tables=FEATURES), -host(gradient), 1)
    assert np.array_equal(host(module.weights.grad), np.concatenate(expected, None))


@pytest.mark.hardware
def test_host_tables_are_cuda_tensors_that_take_no_device_memory(device):
    before = torch.cuda.memory_allocated(device)
    specs = [(1 << 16, 64, MANAGED, ComputeDevice.CUDA)]
    module = SplitTableBatchedEmbeddingBagsCodegen(specs, device=device)
    assert module.weights_uvm.device == device and torch.cuda.memory_allocated(device) - before < 1 << 20
