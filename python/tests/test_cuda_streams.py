"""Streams, graphs, and scratch memory from the allocator of the arrays' library."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kern
from kern.torch import EmbeddingBags

pytestmark = pytest.mark.cuda
hardware = pytest.mark.hardware

ROWS, DIM = 500, 16
SLEEP_CYCLES = 500_000_000  # about a quarter of a second


class Training:
    """A table that is trained with SGD both on the device and, as NumPy's array, on the CPU."""

    def __init__(self, put, rng, bags=20):
        self.expected = rng.standard_normal((ROWS, DIM), np.float32)
        self.indices = rng.integers(0, ROWS, (bags, 4))
        self.table, self.bags = put(self.expected), kern.Bags(put(self.indices))

    def step_on_device(self):
        pooled = kern.embedding_forward([self.table], self.bags)
        kern.embedding_update([self.table], self.bags, pooled, 1e-5)

    def step_on_cpu(self):
        bags = kern.Bags(self.indices)
        kern.embedding_update([self.expected], bags, kern.embedding_forward([self.expected], bags), 1e-5)

    def step(self):
        self.step_on_device()
        self.step_on_cpu()

    def agrees(self):
        kern.synchronize()
        found = self.table.cpu().numpy() if isinstance(self.table, torch.Tensor) else self.table.get()
        return np.array_equal(found, self.expected)


@pytest.fixture
def put(device):
    return lambda array: torch.tensor(array, device=device)


@pytest.fixture
def cupy(device):
    return pytest.importorskip("cupy")


# ---- Streams ----


def test_training_moves_between_streams(put, rng, new_stream):
    training = Training(put, rng)
    for _ in range(3):
        with new_stream():
            training.step()
        training.step()
    assert training.agrees()


def test_bad_data_is_reported_once_from_any_stream(put, rng, new_stream):
    training, bad = Training(put, rng), put(np.array([[ROWS]]))
    for report in (kern.synchronize, training.step_on_device):
        with new_stream():
            pooled = kern.embedding_bag(training.table, bad)
        assert not pooled.any()  # which waits for the lookup
        with pytest.raises(kern.OutOfRangeError, match=str(ROWS)):
            report()
    training.step()
    assert training.agrees()


def test_threads_train_on_their_own_streams(put, rng, new_stream):
    def train(training):
        with new_stream():
            for _ in range(5):
                training.step()
                kern.Observer(device="cuda")  # which is destroyed while other threads hold the context

    trainings = [Training(put, rng) for _ in range(3)]
    with ThreadPoolExecutor(len(trainings)) as pool:
        list(pool.map(train, trainings))
    assert all(training.agrees() for training in trainings)


@hardware
def test_a_call_follows_the_work_on_its_stream(put, rng):
    values = rng.standard_normal(1000, np.float32)
    source, x = put(values), put(np.zeros_like(values))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        kern.quantize(x, 0.02, 128)  # the first call on a stream waits for it
        torch.cuda._sleep(SLEEP_CYCLES)
        found = kern.quantize(x.copy_(source), 0.02, 128).cpu()
    assert np.array_equal(found.numpy(), kern.quantize(values, 0.02, 128))


@hardware
def test_calls_on_two_streams_overlap(put, rng):
    slow, fast = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
    trainings = {slow: Training(put, rng), fast: Training(put, rng)}
    for is_warm in (False, True):  # the first turn loads kernels and allocates, which may wait for the device
        torch.cuda.synchronize()
        with torch.cuda.stream(slow):
            torch.cuda._sleep(2 * SLEEP_CYCLES if is_warm else 1)
        for stream, training in trainings.items():
            with torch.cuda.stream(stream):
                training.step()
    fast.synchronize()
    assert not slow.query()
    assert all(training.agrees() for training in trainings.values())


@hardware
def test_an_observer_orders_its_streams(put):
    observer, expected = kern.Observer("moving_average", device="cuda"), kern.Observer("moving_average")
    batches = [np.array([-n, n], np.float32) for n in (1, 5)]
    on_device = [put(batch) for batch in batches]
    torch.cuda.synchronize()
    for batch, x, cycles in zip(batches, on_device, (SLEEP_CYCLES, 1), strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            observer.observe(x)
        expected.observe(batch)
    assert observer.range() == expected.range()


@hardware
def test_a_cupy_stream_may_be_destroyed(cupy, rng):
    training, bad = Training(cupy.asarray, rng), cupy.asarray([[ROWS]])
    for is_last in (False, False, True):
        cupy.cuda.Device().synchronize()
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            training.step()
            if is_last:
                kern.embedding_bag(training.table, bad)
        del stream
        gc.collect()
    with pytest.raises(kern.OutOfRangeError):
        kern.synchronize()
    training.step()
    assert training.agrees()


# ---- Graphs ----


def capture(step):
    """PyTorch's recipe: one step on a side stream, then the capture, on a stream that kern has not met."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    gc.collect()  # freeing an earlier test's cache waits for the device, which a capture must not
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


@hardware
def test_a_replay_outlasts_a_larger_call(put, rng):
    small, large = Training(put, rng), Training(put, rng, bags=50_000)
    graph, _ = capture(small.step_on_device)
    small.step_on_cpu()
    for _ in range(2):
        large.step()
        torch.cuda.empty_cache()
        small.indices = rng.integers(0, ROWS, small.indices.shape)
        small.bags.indices.copy_(put(small.indices))
        graph.replay()
        small.step_on_cpu()
    assert small.agrees() and large.agrees()


@hardware
def test_a_replay_reports_bad_data(put, rng):
    training = Training(put, rng)
    graph, _ = capture(training.step_on_device)
    training.step_on_cpu()
    training.bags.indices.fill_(ROWS)
    graph.replay()
    with pytest.raises(kern.OutOfRangeError):
        kern.synchronize()
    assert training.agrees()


@hardware
def test_each_replay_rounds_with_new_noise(put, device):
    rows, gradient = (
        torch.ones(1, 1000, dtype=torch.bfloat16, device=device),
        torch.ones(1, 1000, device=device),
    )
    bags = kern.Bags(put(np.array([[0]])))
    graph, _ = capture(lambda: kern.embedding_update([rows], bags, gradient, 0.001, step=1))
    for _ in range(299):
        graph.replay()
    assert rows.float().mean().item() == pytest.approx(0.7, abs=0.005)


@hardware
def test_adam_cannot_be_captured(put, rng):
    training, gradient = Training(put, rng), put(np.ones((20, DIM), np.float32))
    state = {name: torch.zeros_like(training.table) for name in ("momentum", "variance")}
    table, adam = kern.Table(training.table, **state), kern.Optimizer("adam")

    def step():
        gradient.mul_(1)  # PyTorch warns of an empty graph
        kern.embedding_update([table], training.bags, gradient, 0.1, adam, step=1)

    with pytest.raises(NotImplementedError, match="outside the graph"):
        capture(step)


@hardware
def test_a_graph_holds_gemm_and_quantization(put, rng):
    values = rng.integers(-4, 5, (16, 16)).astype(np.float32)
    x = put(np.zeros_like(values))
    graph, found = capture(lambda: kern.quantize_dynamic(kern.gemm(x, x)))
    x.copy_(put(values))
    graph.replay()
    for ours, theirs in zip(found, kern.quantize_dynamic(values @ values), strict=True):
        assert np.array_equal(ours.cpu().numpy(), theirs)


@hardware
def test_a_graph_trains_a_module(put, rng, device):
    module = EmbeddingBags([(ROWS, DIM)], optimizer=kern.Optimizer(), learning_rate=0.5, device=device)
    expected, indices = module.weights[0].cpu().numpy(), rng.integers(0, ROWS, (20, 4))
    gradient = rng.standard_normal((20, DIM), np.float32)
    on_device = put(indices), put(gradient)

    def step():
        module(on_device[0]).backward(on_device[1])
        module.zero_grad()

    graph, _ = capture(step)
    graph.replay()
    graph.replay()
    for _ in range(3):
        kern.embedding_update([expected], kern.Bags(indices), gradient, 0.5)
    assert np.array_equal(module.weights[0].cpu().numpy(), expected)


# ---- Scratch ----


class OnScratch(TorchDispatchMode):
    """Calls a function whenever PyTorch is asked for bytes."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.empty.memory_format and kwargs.get("dtype") == torch.uint8:
            self.function()
        return operator(*args, **(kwargs or {}))


def test_code_that_runs_while_scratch_is_allocated_cannot_deadlock(put, rng):
    """The garbage collector may run there."""
    training, observers = Training(put, rng), [kern.Observer(device="cuda")]

    def finalize():
        observers.clear()
        with pytest.raises(RuntimeError, match="while it allocates"):
            kern.synchronize()

    with OnScratch(finalize):
        training.step_on_device()
    training.step_on_cpu()
    assert not observers and training.agrees()


def test_a_failed_allocation_changes_nothing(put, rng):
    def refuse():
        raise MemoryError("no room")

    training, gradient = Training(put, rng), put(np.ones((20, DIM), np.float32))
    with pytest.raises(MemoryError), OnScratch(refuse):
        kern.embedding_update([training.table], training.bags, gradient, 1)
    training.step()
    assert training.agrees()


@hardware
def test_pytorch_counts_the_scratch_and_gets_it_back(put, rng, device):
    training, gradient = Training(put, rng, bags=50_000), torch.zeros(50_000, DIM, device=device)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kern.embedding_update([training.table], training.bags, gradient, 1)
    assert torch.cuda.max_memory_allocated() - before >= 4 * training.indices.size
    assert torch.cuda.memory_allocated() == before


@hardware
def test_pytorchs_memory_limit_is_a_memory_error(put, rng, device):
    training, count = Training(put, rng), 1 << 24
    bags = kern.Bags(torch.zeros(count // 16, 16, dtype=torch.int32, device=device))
    gradient = torch.ones(count // 16, DIM, device=device)
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / total)
    try:
        with pytest.raises(MemoryError, match="bytes of scratch"):
            kern.embedding_update([training.table], bags, gradient, 1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    training.step()
    assert training.agrees()


@hardware
def test_cupys_pool_lends_the_scratch(cupy, rng):
    training, gradient = Training(cupy.asarray, rng, bags=50_000), cupy.zeros((50_000, DIM), np.float32)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        kern.embedding_update([training.table], training.bags, gradient, 1)
        assert pool.total_bytes() >= 4 * training.indices.size and pool.used_bytes() == 0
        pool.free_all_blocks()
        pool.set_limit(size=512)
        with pytest.raises(MemoryError):
            kern.embedding_update([training.table], training.bags, gradient, 1)
    training.step()
    assert training.agrees()
