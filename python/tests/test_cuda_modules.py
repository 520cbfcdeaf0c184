"""kern.torch on CUDA, against the bits that the CPU's kernels give for NumPy's arrays."""

import copy
import gc
import io
import pickle
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kern
from kern.torch import (
    EmbeddingBags,
    FusedOptimizer,
    Observer,
    QuantizedEmbeddingBags,
    QuantizedLinear,
    _memory,
    convert,
)

pytestmark = pytest.mark.cuda

TABLES, FEATURES, BATCH, WIDTH = [(300, 8), (100, 4)], [0, 1, 0], 6, 20
ADAM = kern.Optimizer("adam")
PLACEMENTS = {
    "device": {},
    "lru": {"cache": 0.1},
    "lfu": {"cache": 0.1, "cache_policy": "lfu"},
    "host_state": {"cache": 0.1, "host_state": True},
}
every_placement = pytest.mark.parametrize("options", PLACEMENTS.values(), ids=PLACEMENTS)


def host(tensor):
    return tensor.detach().cpu().numpy().copy()


class Batch:
    """Random bags, and a gradient for their result."""

    def __init__(self, device):
        offsets = nn.functional.pad(torch.randint(1, 5, (BATCH * len(FEATURES),)).cumsum(0), (1, 0))
        self.indices, self.offsets = torch.randint(100, (int(offsets[-1]),)).to(device), offsets.to(device)
        self.gradient = torch.randn(BATCH, WIDTH).to(device)

    def __iter__(self):
        return iter((self.indices, self.offsets))

    def on_cpu(self, **options):
        return kern.Bags(host(self.indices), host(self.offsets), feature_tables=FEATURES, **options)

    def distinct_rows(self):
        starts = self.offsets[::BATCH].tolist()
        parts = [self.indices[starts[f] : starts[f + 1]].tolist() for f in range(len(FEATURES))]
        return len({(table, index) for table, part in zip(FEATURES, parts, strict=True) for index in part})


class Pair:
    """A fused module on the device, and the same tables in NumPy's arrays."""

    def __init__(self, device, **options):
        self.device, self.step = device, 0
        self.module = EmbeddingBags(TABLES, feature_tables=FEATURES, optimizer=ADAM, device=device, **options)
        self.tables = [
            kern.Table(host(rows), momentum=np.zeros(shape, np.float32), variance=np.zeros(shape, np.float32))
            for rows, shape in zip(self.module.weights, TABLES, strict=True)
        ]

    def forward(self, batch, call=None):
        pooled = (self.module if call is None else call)(*batch)
        assert np.array_equal(host(pooled), kern.embedding_forward(self.tables, batch.on_cpu()))
        return pooled

    def backward(self, batch, pooled, **options):
        pooled.backward(batch.gradient, **options)
        self.step += 1
        rate = self.module.learning_rate
        kern.embedding_update(self.tables, batch.on_cpu(), host(batch.gradient), rate, ADAM, step=self.step)

    def train(self, *batches, call=None):
        for batch in batches or (Batch(self.device), Batch(self.device)):
            self.backward(batch, self.forward(batch, call))
        return self

    def agrees(self):
        state = self.module.state_dict()
        return state["step"] == self.step and all(
            np.array_equal(host(state[f"{name}.{t}"]), array)
            for t, table in enumerate(self.tables)
            for name, array in dict(
                weights=table.rows, momentum=table.momentum, variance=table.variance
            ).items()
        )

    def rows_fetched(self):
        info = self.module.cache_info()
        return info.hits + info.misses

    def tickets_held(self):
        """After a lookup, which releases those that were dropped."""
        with torch.no_grad():
            self.forward(Batch(self.device))
        return len(self.module.weights._cache._held)


@pytest.fixture
def fetches(monkeypatch):
    """The stream of each call of kern_cache_prefetch(), and None for each lookup or update that fetches."""
    seen = []

    def spy(name, note):
        real = getattr(kern._native, name)

        def call(tables, bags, *rest):
            if isinstance(bags[0], torch.Tensor):
                seen.extend(note(bags))
            return real(tables, bags, *rest)

        monkeypatch.setattr(kern._native, name, call)

    spy("cache_prefetch", lambda bags: [kern._libraries.current_stream(bags[0], 0)])
    for name in ("embedding_forward", "embedding_update"):
        spy(name, lambda bags: [] if bags[-1] else [None])
    return seen


# ---- Training ----


@every_placement
def test_fused_tables(device, options, new_stream):
    pair = Pair(device, **options)
    optimizer = FusedOptimizer(pair.module)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    pair.train(Batch(device))
    assert pair.module.step == 0
    optimizer.step()
    schedule.step()
    pair.module.zero_grad()
    with new_stream():
        pair.train(Batch(device))
        optimizer.step()
    assert pair.agrees() and pair.module.learning_rate == 0.005


@every_placement
def test_accumulation_under_a_scaler(device, options):
    pair, batches = Pair(device, **options), [Batch(device) for _ in range(3)]
    optimizer, scaler = FusedOptimizer(pair.module), torch.GradScaler(device.type)
    for batch in batches:
        scaler.scale((pair.forward(batch) * batch.gradient).sum()).backward()
    scaler.step(optimizer)
    joined = kern.Bags(
        np.concatenate([host(batch.indices) for batch in batches]),
        np.cumsum([0, *(length for batch in batches for length in batch.offsets.diff().tolist())]),
        feature_tables=FEATURES * len(batches),
    )
    gradient = np.hstack([host(batch.gradient) for batch in batches])
    kern.embedding_update(pair.tables, joined, gradient, pair.module.learning_rate, ADAM, step=1)
    pair.step = 1
    assert pair.agrees()


def test_sparse_gradients_and_sample_weights(device):
    module, batch = EmbeddingBags(TABLES, feature_tables=FEATURES, device=device), Batch(device)
    factors = torch.rand(len(batch.indices), device=device, requires_grad=True)
    module(*batch, factors).backward(batch.gradient)
    tables, bags = [host(table) for table in module.weights], batch.on_cpu(sample_weights=host(factors))
    expected = kern.embedding_backward(tables, bags, host(batch.gradient), sample_weight_gradient=True)
    assert np.array_equal(host(factors.grad), expected.sample_weight_gradient)
    for t, table in enumerate(module.weights):
        dense, part = np.zeros_like(tables[t]), slice(*expected.offsets[t : t + 2])
        dense[expected.rows[part]] = expected.values[part, : dense.shape[1]]
        assert np.array_equal(host(table.grad.to_dense()), dense)


@every_placement
def test_training_goes_on_after_a_bad_index(device, options):
    pair, bad = Pair(device, **options).train(), Batch(device)
    bad.indices[3] = 300
    pair.module.prefetch(*bad)
    with pytest.raises(kern.OutOfRangeError, match="300"):
        pair.module(*bad).backward(bad.gradient)
        kern.synchronize()
    pair.step = pair.module.step  # which counts the skipped step if the host ran ahead of the fault
    assert pair.train().agrees()


@pytest.mark.parametrize("placement", ["device", "host_state"])
def test_compiled_training(device, placement, fetches):
    pair = Pair(device, **PLACEMENTS[placement])
    torch.compiler.reset()
    compiled = torch.compile(pair.module, fullgraph=True, backend="aot_eager", dynamic=True)
    assert pair.train(call=compiled).agrees()
    if placement != "device":
        batch = Batch(device)
        pair.module.prefetch(*batch)
        assert pair.train(batch, call=compiled).agrees()
        assert len(fetches) == 3 and None not in fetches
        pair.forward(batch, compiled)  # whose graph is dropped
        assert pair.tickets_held() == 0


def test_inductor_carries_the_ticket(device, fetches):
    pair, batch = Pair(device, cache=0.1), Batch(device)
    torch.compiler.reset()
    compiled = torch.compile(pair.module, fullgraph=True, options={"compile_threads": 1})
    assert pair.train(batch, batch, call=compiled).agrees()
    assert len(fetches) == 2 and None not in fetches
    assert pair.tickets_held() == 0


# ---- Tickets and prefetching ----


def test_a_step_fetches_once(device, fetches):
    pair, batch = Pair(device, cache=1.0), Batch(device)
    assert pair.module.cache_info().hit_rate == 0
    pair.train(batch, batch)
    info, rows = pair.module.cache_info(), batch.distinct_rows()
    assert (info.hits, info.misses, info.conflict_misses, info.evictions) == (rows, rows, 0, 0)
    assert info.hit_rate == 0.5 and info.slots == 416 and info.bytes >= 416 * 8 * 4
    assert len(fetches) == 2 and None not in fetches
    assert pair.tickets_held() == 0


def test_the_policy_reaches_the_cache(device):
    lru, lfu = (Pair(device, **PLACEMENTS[name]).module.cache_info() for name in ("lru", "lfu"))
    assert lfu.slots == lru.slots and lfu.bytes >= lru.bytes + 4 * 400  # a counter for each row
    assert Pair(device).module.cache_info() is None


@pytest.mark.parametrize("placement", ["lru", "lfu", "host_state"])
def test_a_forward_takes_its_prefetch(device, placement, fetches):
    pair, batches = Pair(device, **PLACEMENTS[placement]), [Batch(device) for _ in range(6)]
    pair.module.prefetch(*batches[0])
    for batch, following in zip(batches, [*batches[1:], None], strict=True):
        if following:
            pair.module.prefetch(*following)
        pair.train(batch)
    (side_stream,) = set(fetches)
    assert len(fetches) == len(batches)
    assert side_stream not in (None, kern._libraries.current_stream(batches[0].indices, 0))
    assert pair.rows_fetched() == sum(batch.distinct_rows() for batch in batches)
    assert pair.agrees() and pair.tickets_held() == 0


def test_a_prefetch_serves_a_lookup_without_a_backward(device):
    pair, batch = Pair(device, cache=0.1), Batch(device)
    pair.module.eval().prefetch(*batch)
    pair.forward(batch)
    assert pair.rows_fetched() == batch.distinct_rows() and pair.tickets_held() == 0


@pytest.mark.parametrize("is_inference", [False, True])
def test_a_prefetched_batch_may_be_modified(device, is_inference):
    pair = Pair(device, cache=0.1)
    with torch.inference_mode(is_inference):
        batch = Batch(device)
        pair.module.prefetch(*batch)
        batch.indices.add_(1).remainder_(100)
        pair.forward(batch)
    kern.synchronize()
    assert pair.train().agrees() and pair.tickets_held() == 0


def test_unused_prefetches_expire(device):
    pair = Pair(device, cache=0.1)
    for _ in range(12):
        pair.module.prefetch(*Batch(device))
    assert pair.tickets_held() == 4
    pair.train(*(Batch(device) for _ in range(7)))
    assert pair.tickets_held() == 0 and pair.agrees()


def test_more_batches_in_flight_than_tickets(device):
    pair, batches = Pair(device, cache=0.1), [Batch(device) for _ in range(11)]
    results = [pair.forward(batch) for batch in batches]
    pair.module.prefetch(*batches[0])
    assert pair.tickets_held() == 8
    for batch, pooled in zip(reversed(batches), reversed(results), strict=True):
        pair.backward(batch, pooled)
    assert pair.tickets_held() == 0 and pair.agrees()


def test_a_ticket_goes_with_its_graph_or_its_first_backward(device):
    pair, batch = Pair(device, cache=0.1), Batch(device)
    pooled = pair.forward(batch)
    assert pair.tickets_held() == 1
    del pooled
    assert pair.tickets_held() == 0
    pooled = pair.forward(batch)
    for _ in range(2):
        pair.backward(batch, pooled, retain_graph=True)
        assert pair.tickets_held() == 0
    assert pair.agrees()


@pytest.mark.parametrize("assign", [False, True])
def test_a_load_between_a_forward_and_its_backward(device, assign):
    pair, batch, following = Pair(device, **PLACEMENTS["host_state"]), Batch(device), Batch(device)
    pair.module.prefetch(*following)
    pooled = pair.forward(batch)
    pair.module.load_state_dict(pair.module.state_dict(), assign=assign)
    pair.backward(batch, pooled)
    assert pair.train(following).agrees()


@pytest.mark.hardware
def test_a_prefetch_waits_for_its_indices(device):
    pair, batch = Pair(device, cache=0.1), Batch(device)
    for cycles in (1, 200_000_000):  # the first turn allocates, which may wait for the device
        later = torch.randint_like(batch.indices, 100)
        torch.cuda._sleep(cycles)
        batch.indices.copy_(later)
        pair.module.prefetch(*batch)
        pair.train(batch)
    assert pair.agrees()


# ---- Where cached tables live ----


@pytest.mark.parametrize("placement", ["lru", "host_state"])
def test_checkpoints_and_copies(device, placement):
    pair, saved = Pair(device, **PLACEMENTS[placement]).train(), io.BytesIO()
    assert pair.module.state_dict().keys() == Pair(device).module.state_dict().keys()
    torch.save(pair.module.state_dict(), saved)
    for assign in (False, True):
        pair.module = Pair(device, **PLACEMENTS[placement]).train().module
        pair.module.load_state_dict(torch.load(io.BytesIO(saved.getvalue())), assign=assign)
        assert pair.agrees()
    for duplicate in (copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))):
        original = pair.train().module
        pair.module, before = duplicate(original), copy.deepcopy(original.state_dict())
        assert pair.train().agrees() and pair.module.cache_info().misses > 0
        assert_close(original.state_dict(), before, rtol=0, atol=0)


def test_the_host_may_read_and_write_between_lookups(device):
    pair = Pair(device, **PLACEMENTS["host_state"]).train()
    assert np.array_equal(host(pair.module.momentum[0]), pair.tables[0].momentum)
    pair.train()
    getattr(pair.module.weights, "1").zero_()  # as torch.distributed.checkpoint finds it
    pair.tables[1].rows[:] = 0
    assert pair.train().agrees()


def test_a_module_from_the_meta_device_starts_as_zeros(device):
    module = EmbeddingBags(TABLES, optimizer=ADAM, cache=0.1, host_state=True, device="meta")
    module.to_empty(device=device).half()
    assert module.cache_info().slots == 64 and module.weights[0].dtype == torch.float16
    assert not any(tensor.any() for tensor in (*module.weights, *module.momentum, *module.variance))


@pytest.mark.hardware
@every_placement
def test_moving_between_the_devices(device, options):
    pair = Pair(torch.device("cpu"), **options).train()
    pair.module.to(device)
    pair.device = device
    for tensor, is_on_host in [
        (pair.module.weights[0], "cache" in options),
        (pair.module.momentum[0], "host_state" in options),
    ]:
        assert tensor.is_cpu == is_on_host and (tensor.is_cuda or tensor.is_pinned())
    pair.train().module.cpu()
    pair.device = torch.device("cpu")
    assert pair.module.cache_info() is None and pair.train().agrees()


def test_a_cached_table_takes_its_own_size(device):
    def resident_bytes():
        gc.collect()
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Pair(device, cache=0.1)  # which loads the kernels
    rows, before = (1 << 18) + 1, resident_bytes()  # just over 128 MiB
    module = EmbeddingBags([(rows, 128)], optimizer=kern.Optimizer(), cache=0.001, device=device)
    size = module.weights[0].nbytes
    assert resident_bytes() - before < 1.25 * size
    del module
    assert resident_bytes() - before < 0.25 * size


def test_tables_are_pinned_one_at_a_time(device, monkeypatch):
    module = EmbeddingBags([(10, 4)] * 3, optimizer=kern.Optimizer())
    module.cache = 0.5
    originals, left, allocate = [weakref.ref(table) for table in module.weights], [], _memory.pinned_empty

    def counting(*args):
        left.append(sum(original() is not None for original in originals))
        return allocate(*args)

    monkeypatch.setattr(_memory, "pinned_empty", counting)
    module.to(device).to(device)
    assert left == [3, 2, 1]


# ---- The other modules ----


@pytest.mark.parametrize("placement", ["device", "lru"])
def test_quantized_tables(device, placement):
    pair, batch = Pair(device, **PLACEMENTS[placement]).train(), Batch(device)
    served = QuantizedEmbeddingBags.from_float(pair.module, "q8")
    tables = [kern.Table(kern.pack_rows(table.rows, "q8"), "q8") for table in pair.tables]
    assert np.array_equal(host(served(*batch)), kern.embedding_forward(tables, batch.on_cpu()))


def test_converted_tables(device):
    model = nn.ModuleList([nn.Embedding(20, 8), nn.EmbeddingBag(20, 8, mode="sum")])
    indices = torch.randint(20, (5, 3))
    words, bags = (kern.pack_rows(host(layer.weight), "q4") for layer in model)
    converted = convert(model, format="q4", device=device)
    expected = (
        kern.unpack_rows(words, "q4")[host(indices)],
        kern.embedding_bag(bags, host(indices), format="q4"),
    )
    for layer, rows in zip(converted, expected, strict=True):
        assert np.array_equal(host(layer(indices.to(device))), rows)


@pytest.mark.hardware
def test_a_quantized_linear_layer_expands_its_weights(device):
    layer, x = nn.Linear(16, 4), torch.randn(3, 16)
    on_cpu, on_gpu = QuantizedLinear.from_float(layer), QuantizedLinear.from_float(layer.to(device))
    assert torch.equal(on_gpu.packed_weight.cpu(), on_cpu.packed_weight)
    assert_close(on_gpu(x.to(device)).cpu(), nn.functional.linear(x, on_cpu.weight, on_cpu.bias))


def test_an_observer(device):
    x, expected = torch.randn(9, 4), kern.Observer(channels=4)
    observer = Observer(channel_axis=1, device=device)
    observer(x.to(device))
    expected.observe(host(x), channel_axis=1)
    for ours, theirs in zip(observer.calculate_qparams(), expected.qparams(), strict=True):
        assert ours.device == device and np.array_equal(host(ours), theirs)
