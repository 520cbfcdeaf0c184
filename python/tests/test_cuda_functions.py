"""kern's functions on CUDA, against the bits that the CPU's kernels give for NumPy's arrays."""

import pickle

import numpy as np
import pytest
import torch

import kern

pytestmark = pytest.mark.cuda

FORMATS = "q8", "q4", "q2", "tbe_q8", "tbe_q4", "tbe_q2", "hfp8_e4m3", "hfp8_e5m2", "q8_f16", "tbe_fp8"
OPTIMIZERS = "sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "lars"
SHAPES, FEATURES, BATCH = [(40, 16), (9, 6)], [0, 1, 0], 7


@pytest.fixture(params=["torch", pytest.param("cupy", marks=pytest.mark.hardware)])
def put(request, device):
    """Copies a NumPy array to the device, as an array of each library that kern serves there."""
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    return lambda array: torch.tensor(array, device=device)


def host(array):
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    return array.cpu().numpy() if isinstance(array, torch.Tensor) else array.get()


def assert_same_on_both(put, function):
    """`function` takes the means to make its arrays, and gives a list of results."""
    found, expected = function(put), function(np.array)
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert type(ours) is type(put(np.zeros(1, np.float32)))
        ours, theirs = host(ours), host(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def random_bags(rng, dtype=np.int64):
    """Indices, offsets and sample weights."""
    offsets = np.concatenate([[0], rng.integers(0, 6, BATCH * len(FEATURES)).cumsum()]).astype(dtype)
    return rng.integers(-1, 9, offsets[-1]).astype(dtype), offsets, normal(rng, offsets[-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_quantization(put, rng, dtype):
    values = normal(rng, 5, 6, 33, dtype=dtype)

    def run(array):
        x = array(values)
        low, high = kern.min_max(x, channel_axis=1)
        scales, zero_points = kern.choose_qparams(low, high, "int8")
        by_channel = kern.quantize(x, scales, zero_points, "int8", channel_axis=1)
        whole = kern.quantize(x, 0.02, 128)
        return [
            *kern.min_max(x),
            low,
            high,
            scales,
            zero_points,
            by_channel,
            whole,
            kern.dequantize(by_channel, scales, zero_points, channel_axis=1),
            kern.dequantize(whole, 0.02, 128, "float16"),
            *kern.quantize_dynamic(x, channel_axis=0),
        ]

    assert_same_on_both(put, run)


def test_bfloat16(device, rng):
    x = torch.tensor(normal(rng, 20, 8), device=device).bfloat16()
    exact, indices = host(x.float()), rng.integers(0, 20, (4, 3))
    assert np.array_equal(host(kern.quantize(x, 0.02, 128)), kern.quantize(exact, 0.02, 128))
    pooled = kern.embedding_bag(x, torch.tensor(indices, device=device), dtype="bfloat16")
    assert torch.equal(pooled.cpu(), torch.from_numpy(kern.embedding_bag(exact, indices)).bfloat16())


def test_small_floats_and_blocks(put, rng):
    x, scales = normal(rng, 6, 40), np.abs(normal(rng, 6, 2)) + 0.1

    def run(array):
        scale = array(scales[:1, 0].copy())  # it stays on the device
        codes, mx4 = kern.float_quantize(array(x), scale, "uint8", hfp8=(4, 7)), kern.mx4_quantize(array(x))
        blocks = kern.quantize_blocks(array(x), array(scales), 0, "int8", axis=1, block_size=32)
        return [codes, kern.float_dequantize(codes, 0.5, hfp8=(4, 7)), mx4, kern.mx4_dequantize(mx4), blocks]

    assert_same_on_both(put, run)


def test_fp8_tensors(device):
    x = torch.randn(3, 50)
    codes = kern.convert(x.to(device), torch.float8_e5m2)
    assert torch.equal(kern.float_dequantize(codes).cpu(), x.to(torch.float8_e5m2).float())


@pytest.mark.parametrize("format", FORMATS)
def test_packed_rows(put, rng, format):
    table, indices = normal(rng, 12, 32), rng.integers(0, 12, (5, 3))

    def run(array):
        packed = kern.pack_rows(array(table), format)
        return [
            packed,
            kern.unpack_rows(packed, format, dim=32),
            kern.embedding_bag(packed, array(indices), format=format, dim=32),
        ]

    assert_same_on_both(put, run)


def test_transposes_and_arrays_that_are_not_dense(put, rng):
    values = normal(rng, 37, 70)

    def run(array):
        x = array(values)
        return [kern.transpose(x), kern.transpose(x[:, 3:50]), kern.quantize(x[::2, ::3], 0.02, 128)]

    assert_same_on_both(put, run)


def test_gemm(put, rng):
    """Products of small integers are exact in any order."""
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(9, 16), (12, 16)])
    assert np.array_equal(host(kern.gemm(put(a), put(b).T)), a @ b.T)


def test_packed_linear_layers_are_refused(put, rng):
    with pytest.raises(NotImplementedError):
        kern.PackedWeights(put(normal(rng, 4, 8)))


def test_auc(put, rng):
    arrays = normal(rng, 300), rng.integers(0, 2, 300).astype(np.float32), rng.random(300, np.float32)
    assert kern.auc(*map(put, arrays)) == kern.auc(*arrays)


@pytest.mark.parametrize("kind", ["min_max", "moving_average", "histogram"])
def test_observers(put, rng, kind):
    ours, theirs = kern.Observer(kind, device="cuda"), kern.Observer(kind)
    for scale in (1, 3):
        batch = scale * normal(rng, 500)
        ours.observe(put(batch))
        theirs.observe(batch)
    ours.merge(theirs)
    theirs.merge(theirs)
    assert (ours.count, ours.range(), ours.qparams()) == (theirs.count, theirs.range(), theirs.qparams())
    assert pickle.loads(pickle.dumps(ours)).to_bytes() == theirs.to_bytes()


@pytest.mark.parametrize(("pooling", "dtype"), [("sum", np.int64), ("mean", np.int32), ("none", np.int64)])
def test_lookups_and_their_gradients(put, rng, pooling, dtype):
    tables = [normal(rng, *shape) for shape in SHAPES]
    indices, offsets, factors = random_bags(rng, dtype)
    is_weighted = pooling == "sum"

    def run(array):
        weights = array(factors) if is_weighted else None
        bags = kern.Bags(
            array(indices), array(offsets), sample_weights=weights, feature_tables=FEATURES, pooling=pooling
        )
        rows = [array(table) for table in tables]
        pooled = kern.embedding_forward(rows, bags)
        found = kern.embedding_backward(rows, bags, pooled, sample_weight_gradient=is_weighted)
        ends = host(found.offsets).tolist()
        values = [found.values[ends[t] : ends[t + 1], :dim] for t, (_, dim) in enumerate(SHAPES)]
        of_weights = [found.sample_weight_gradient] if is_weighted else []
        return [pooled, found.offsets, found.rows[: ends[-1]], *values, *of_weights]

    assert_same_on_both(put, run)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_updates(put, rng, kind, dtype):
    optimizer = kern.Optimizer(kind, weight_decay=0.01, seed=3)
    start = [normal(rng, *shape, dtype=dtype) for shape in SHAPES]
    steps = [(*random_bags(rng)[:2], normal(rng, BATCH, 16 + 6 + 16)) for _ in range(2)]

    def run(array):
        states = [
            {name: array(np.zeros(size, np.float32)) for name, size in optimizer.state_shapes(*shape).items()}
            for shape in SHAPES
        ]
        tables = [kern.Table(array(rows), **state) for rows, state in zip(start, states, strict=True)]
        for step, (indices, offsets, gradient) in enumerate(steps, 1):
            bags = kern.Bags(array(indices), array(offsets), feature_tables=FEATURES)
            kern.embedding_update(tables, bags, array(gradient), 0.1, optimizer, step=step)
        return [table.rows for table in tables] + [each for state in states for each in state.values()]

    assert_same_on_both(put, run)


FAULTS = {
    "index": lambda put, table: kern.embedding_bag(table, put(np.array([[3]]))),
    "partial": lambda put, table: kern.embedding_bag(table, put(np.arange(3)), put(np.array([0, 2]))),
    "gradient": lambda put, table: kern.embedding_update(
        [table], kern.Bags(put(np.array([[1], [2]]))), put(np.float32([[1] * 4, [np.nan] * 4])), 1
    ),
}


@pytest.mark.parametrize("by_synchronize", [False, True])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_bad_data_is_raised_once_by_a_later_call_and_training_goes_on(put, fault, by_synchronize):
    table, gradient = put(np.ones((3, 4), np.float32)), put(np.ones((1, 4), np.float32))
    good = kern.Bags(put(np.array([[0]])))
    with pytest.raises(kern.OutOfRangeError) as on_cpu:
        fault(np.asarray, np.ones((3, 4), np.float32))
    fault(put, table)
    assert (host(table) == 1).all()  # which waits, so the device has met the bad data
    with pytest.raises(kern.OutOfRangeError) as on_gpu:
        kern.synchronize() if by_synchronize else kern.embedding_update([table], good, gradient, 0.25)
    prefix = "" if by_synchronize else "this call did nothing, since an earlier one met bad data: "
    assert str(on_gpu.value) == prefix + str(on_cpu.value) and (host(table) == 1).all()
    kern.embedding_update([table], good, gradient, 0.25)
    kern.synchronize()
    assert host(table)[:, 0].tolist() == [0.75, 1, 1]


def test_arrays_of_two_devices_are_refused(put):
    with pytest.raises(ValueError, match="is on cpu, but the call is on cuda:0"):
        kern.embedding_bag(np.ones((3, 4), np.float32), put(np.array([[0]])))


def test_a_profile_logs_the_calls(put, rng):
    x = put(normal(rng, 100))
    with kern.profile() as profile:
        kern.quantize(x, 0.02, 128)
    assert "kern_quantize" in profile.trace()


def test_jagged_arrays_rows_and_columns(put, rng):
    indices, offsets, weights = random_bags(rng, np.int32)
    rows, picks, matrix = normal(rng, len(indices), 4), rng.integers(0, BATCH, 9), normal(rng, BATCH, 6)

    def run(array):
        bags = kern.Jagged(array(rows), array(offsets), weights=array(weights), features=len(FEATURES))
        selected, x = kern.jagged_select(bags, array(picks)), array(matrix)
        permuted = kern.jagged_permute(kern.jagged_concat([bags, bags]), array(np.int32([5, 0, 0])))
        dense, vectors = (
            kern.jagged_to_dense(bags, 3, padding=1),
            array(np.ones((len(offsets) - 1, 2, 3), np.float32)),
        )
        product, lengths = kern.jagged_product(bags, vectors), kern.offsets_to_lengths(bags.offsets)
        [chosen] = kern.rows_select([x], [array(picks)])
        return [
            *(part for made in (selected, permuted) for part in (made.values, made.offsets, made.weights)),
            kern.jagged_select_backward(bags, array(picks), selected.values),
            kern.dense_to_jagged(dense, bags.offsets),
            *kern.jagged_product_backward(bags, vectors, product),
            kern.lengths_to_offsets(lengths),
            kern.jagged_ranges(lengths=lengths),
            kern.jagged_sum(bags),
            kern.invert_permutation(array(np.int64([2, 0, 1]))),
            *kern.rows_select_backward([chosen], [array(picks)], [BATCH]),
            kern.columns_permute(kern.columns_concat([x, x[:, 1:]]), [4, 7], [1, 0]),
            *kern.columns_regroup([x], [(0, 0, 0, 1, 2), (0, 0, 3, 1, 2)], [4]),
        ]

    assert_same_on_both(put, run)
