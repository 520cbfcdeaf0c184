"""Checks embedding lookups and training against PyTorch and fbgemm_gpu."""

import itertools
from ctypes import c_double, c_int32, c_int64, c_size_t, c_void_p

import pytest
import torch
from binding import FLOAT_TYPES, FUSED_FORMATS, TYPES, Rows, kern, packed_rows_of, rows_of, sized, struct
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from torch.nn import functional
from torch.testing import assert_close

POOLINGS = {"sum": 0, "mean": 1, "none": 2}
SGD, ADAGRAD, ROWWISE_ADAGRAD, ADAM = range(4)
L2, DECOUPLED = 0, 1
ROWS, BATCH, RATE = 200, 64, 0.05

pytestmark = pytest.mark.parametrize("dim", [4, 36, 128, 300])

Table = struct(
    (c_size_t, "size"),
    (Rows, "rows"),
    (c_void_p, "remap"),
    (c_int64, "remap_count"),
    (c_int32, "remap_type reserved"),
    (c_void_p, "momentum variance"),
    (c_int64, "momentum_count variance_count"),
)
Bags = struct(
    (c_size_t, "size"),
    (c_int64, "batch features"),
    (c_void_p, "feature_tables indices"),
    (c_int64, "index_count"),
    (c_void_p, "offsets sample_weights"),
    (c_int32, "index_type offset_type pooling bad_indices"),
    (c_void_p, "skipped"),
)
Optimizer = struct(
    (c_size_t, "size"),
    (c_int32, "kind decay"),
    (c_double, "weight_decay epsilon beta1 beta2 trust max_gradient"),
    (c_int64, "step seed"),
    (c_int32, "rounding reserved"),
)
RowGradients = struct((c_size_t, "size"), (c_void_p, "offsets rows"), (Rows, "values"))


class Batch:
    """Random bags for one table, of which some are empty."""

    def __init__(self, mode, weighted=False, rows=ROWS):
        lengths = torch.randint(0, 30, (BATCH,))
        self.mode, self.offsets = mode, functional.pad(lengths.cumsum(0), (1, 0))
        self.indices = torch.randint(rows, (int(lengths.sum()),))
        self.weights = torch.randn(len(self.indices), requires_grad=True) if weighted else None

    def call(self, function, table, *arguments):
        bags = sized(
            Bags,
            batch=BATCH,
            indices=self.indices,
            index_count=len(self.indices),
            offsets=self.offsets,
            sample_weights=self.weights,
            index_type=TYPES[self.indices.dtype],
            pooling=POOLINGS[self.mode],
        )
        function(table, 1, bags, *arguments)

    def forward(self, rows):
        out = torch.empty(len(self.indices) if self.mode == "none" else BATCH, rows.dim)
        self.call(kern.embedding_forward, sized(Table, rows=rows), rows_of(out))
        return out

    def update(self, table, upstream, **optimizer):
        self.call(kern.embedding_update, table, rows_of(upstream), sized(Optimizer, **optimizer), RATE, None)

    def in_torch(self, weights, sparse=False):
        if self.mode == "none":
            return functional.embedding(self.indices, weights, sparse=sparse)
        options = {"mode": self.mode, "sparse": sparse, "per_sample_weights": self.weights}
        return functional.embedding_bag(
            self.indices, weights, self.offsets, include_last_offset=True, **options
        )


def batches():
    """A batch for each kind of pooling that PyTorch has."""
    return Batch("sum"), Batch("sum", weighted=True), Batch("mean"), Batch("none")


@pytest.mark.x86_rounding
def test_float_rows(dim):
    for dtype, batch in itertools.product(FLOAT_TYPES, batches()):
        weights = torch.randn(ROWS, dim).to(dtype)
        ours, theirs = batch.forward(rows_of(weights)), batch.in_torch(weights.float())
        if batch.mode == "mean":  # PyTorch divides by the length, where kern multiplies by its inverse
            assert_close(ours, theirs, rtol=2**-22, atol=0)
        else:
            assert torch.equal(ours, theirs), (dtype, batch.mode)


def test_packed_rows(dim):
    for (bits, row_format), weighted in itertools.product(FUSED_FORMATS.items(), (False, True)):
        name = "byte" if bits == 8 else f"{bits}bit"
        packed = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(torch.randn(ROWS, dim))
        look_up = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
        batch = Batch("sum", weighted)
        with torch.no_grad():
            theirs = look_up(
                packed,
                batch.indices,
                batch.offsets,
                per_sample_weights=batch.weights,
                include_last_offset=True,
            )
        ours = batch.forward(packed_rows_of(row_format, packed, dim))
        assert_close(ours, theirs, rtol=1e-5, atol=1e-4)


def test_gradients(dim):
    for batch in batches():
        weights, count = torch.randn(ROWS, dim, requires_grad=True), len(batch.indices)
        out = batch.in_torch(weights, sparse=True)
        upstream = torch.randn_like(out)
        out.backward(upstream)
        expected = weights.grad.coalesce()

        offsets, rows = torch.empty(2, dtype=torch.int64), torch.empty(count, dtype=torch.int64)
        values, weight_gradient = torch.empty(count, dim), torch.empty(count)
        found = sized(RowGradients, offsets=offsets, rows=rows, values=rows_of(values))
        table = sized(Table, rows=rows_of(weights))
        batch.call(kern.embedding_backward, table, rows_of(upstream), found, weight_gradient)
        assert torch.equal(rows[: offsets[1]], expected.indices()[0])
        assert_close(values[: offsets[1]], expected.values())
        if batch.weights is not None:
            assert_close(weight_gradient, batch.weights.grad, rtol=1e-5, atol=1e-4)


OPTIMIZERS = (  # PyTorch's class, the options that both take, and kern's own
    (torch.optim.SGD, {}, {"kind": SGD}),
    (torch.optim.SGD, {"weight_decay": 0.1}, {"kind": SGD, "decay": L2}),
    (torch.optim.Adagrad, {}, {"kind": ADAGRAD}),
    (torch.optim.Adagrad, {"weight_decay": 0.1}, {"kind": ADAGRAD, "decay": L2}),
    (torch.optim.Adam, {}, {"kind": ADAM}),
    (torch.optim.Adam, {"weight_decay": 0.1}, {"kind": ADAM, "decay": L2}),
    (torch.optim.AdamW, {"weight_decay": 0.1}, {"kind": ADAM, "decay": DECOUPLED}),
    (torch.optim.SparseAdam, {}, {"kind": ADAM}),
)


def test_optimizers(dim):
    for theirs, shared, options in OPTIMIZERS:
        # A dense optimizer also moves the rows that a batch leaves out, so each batch must name them all.
        sparse = theirs is torch.optim.SparseAdam
        rows = 10 * ROWS if sparse else 20
        # SparseAdam adds epsilon before it corrects the variance, so only a negligible one agrees.
        epsilon = 1e-30 if sparse else 1e-2
        ours, state = torch.randn(rows, dim), torch.zeros(2, rows, dim)
        expected = ours.clone().requires_grad_()
        counts = {"momentum_count": state[0].numel(), "variance_count": state[1].numel()}
        table = sized(Table, rows=rows_of(ours), momentum=state[0], variance=state[1], **counts)
        optimizer = theirs([expected], RATE, **shared, **({} if options["kind"] == SGD else {"eps": epsilon}))
        for step in range(1, 11):
            batch = Batch("sum" if step % 2 else "mean", rows=rows)
            upstream = torch.randn(BATCH, dim)
            optimizer.zero_grad()
            batch.in_torch(expected, sparse).backward(upstream)
            optimizer.step()
            batch.update(table, upstream, step=step, epsilon=epsilon, **shared, **options)
        assert_close(ours, expected.detach(), rtol=1e-5, atol=2e-5, msg=f"{theirs.__name__} {shared}")


@pytest.mark.x86_rounding
def test_rowwise_adagrad(dim):
    for mode in ("sum", "mean"):
        module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(ROWS, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
            optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=RATE,
            pooling_mode=tbe.PoolingMode(POOLINGS[mode]),
        )
        theirs = module.split_embedding_weights()[0].normal_()
        ours, variance = theirs.clone(), torch.zeros(ROWS)
        table = sized(Table, rows=rows_of(ours), variance=variance, variance_count=ROWS)
        for _ in range(10):
            batch, upstream = Batch(mode), torch.randn(BATCH, dim)
            out = module(batch.indices, batch.offsets)
            assert torch.equal(batch.forward(rows_of(theirs)), out), mode
            out.backward(upstream)
            batch.update(table, upstream, kind=ROWWISE_ADAGRAD)
        assert_close(ours, theirs)
        assert_close(variance, module.split_optimizer_states()[0][0])
