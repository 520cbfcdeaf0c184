"""Checks kern's embedding lookups and training against PyTorch 2.13, and against fbgemm_gpu if it is there.

Usage: compare_embeddings_with_pytorch.py BUILD
"""

import ctypes
import itertools
import sys
import warnings
from ctypes import byref, c_double, c_int32, c_int64, c_size_t, c_void_p

import torch
from torch.nn import functional
from torch.testing import assert_close

TYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.int32: 6, torch.int64: 7}
PACKED = {"byte": 4, "4bit": 5, "2bit": 6}
POOLINGS = {"sum": 0, "mean": 1, "none": 2}
SGD, ADAGRAD, ROWWISE_ADAGRAD, ADAM = range(4)
L2, DECOUPLED = 0, 1
ROWS, BATCH, DIMS, RATE = 200, 64, (4, 36, 128, 300), 0.05


def struct(*groups):
    """Each group is a C type and the names of the fields that have it."""
    fields = [(name, c_type) for c_type, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


Rows = struct((c_int32, "format"), (c_void_p, "data"), (c_int64, "count dim stride_bytes"))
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


def sized(struct_type, **fields):
    """Tensors stand for their addresses, and must outlive the result."""
    values = {name: x.data_ptr() if torch.is_tensor(x) else x for name, x in fields.items()}
    return struct_type(size=ctypes.sizeof(struct_type), **values)


def rows_of(x):
    return Rows(TYPES[x.dtype], x.data_ptr(), *x.shape)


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
        assert function(None, byref(table), c_int64(1), byref(bags), *arguments) == 0

    def forward(self, kern, rows, dtype=torch.float32):
        out = torch.empty(len(self.indices) if self.mode == "none" else BATCH, rows.dim, dtype=dtype)
        self.call(kern.kern_embedding_forward, sized(Table, rows=rows), byref(rows_of(out)))
        return out

    def update(self, kern, table, upstream, **optimizer):
        options = byref(sized(Optimizer, **optimizer))
        self.call(kern.kern_embedding_update, table, byref(rows_of(upstream)), options, c_double(RATE), None)

    def in_torch(self, weights, sparse=False):
        if self.mode == "none":
            return functional.embedding(self.indices, weights, sparse=sparse)
        options = {"mode": self.mode, "sparse": sparse, "per_sample_weights": self.weights}
        return functional.embedding_bag(
            self.indices, weights, self.offsets, include_last_offset=True, **options
        )


def batches():
    """One of each kind that PyTorch has."""
    return Batch("sum"), Batch("sum", weighted=True), Batch("mean"), Batch("none")


def check_float_rows(kern, dim):
    for dtype, batch in itertools.product((torch.float32, torch.float16, torch.bfloat16), batches()):
        weights = torch.randn(ROWS, dim).to(dtype)
        ours, theirs = batch.forward(kern, rows_of(weights)), batch.in_torch(weights.float())
        if batch.mode == "mean":  # PyTorch divides
            assert_close(ours, theirs, rtol=2**-22, atol=0)
        else:
            assert torch.equal(ours, theirs), (dtype, batch.mode)


def check_packed_rows(kern, dim):
    for (name, row_format), weighted in itertools.product(PACKED.items(), (False, True)):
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
        ours = batch.forward(kern, Rows(row_format, packed.data_ptr(), ROWS, dim))
        assert_close(ours, theirs, rtol=1e-5, atol=1e-4)


def check_gradients(kern, dim):
    for batch in batches():
        weights, count = torch.randn(ROWS, dim, requires_grad=True), len(batch.indices)
        out = batch.in_torch(weights, sparse=True)
        upstream = torch.randn_like(out)
        out.backward(upstream)
        expected = weights.grad.coalesce()

        offsets, rows = torch.empty(2, dtype=torch.int64), torch.empty(count, dtype=torch.int64)
        values, weight_gradient = torch.empty(count, dim), torch.empty(count)
        found = sized(RowGradients, offsets=offsets, rows=rows, values=rows_of(values))
        outputs = byref(found), c_void_p(weight_gradient.data_ptr())
        table = sized(Table, rows=rows_of(weights))
        batch.call(kern.kern_embedding_backward, table, byref(rows_of(upstream)), *outputs)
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


def check_optimizers(kern, dim):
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
            batch.update(kern, table, upstream, step=step, epsilon=epsilon, **shared, **options)
        assert_close(ours, expected.detach(), rtol=1e-5, atol=2e-5, msg=f"{theirs.__name__} {shared}")


def check_fbgemm(kern, dim):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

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
            assert torch.equal(batch.forward(kern, rows_of(theirs)), out), mode
            out.backward(upstream)
            batch.update(kern, table, upstream, kind=ROWWISE_ADAGRAD)
        assert_close(ours, theirs)
        assert_close(variance, module.split_optimizer_states()[0][0])


def main(build):
    warnings.simplefilter("ignore")  # PyTorch is retiring its quantized operators
    torch.manual_seed(0)
    torch.set_num_threads(1)
    kern = ctypes.CDLL(f"{build}/libkern.so")
    for check, dim in itertools.product(
        (check_float_rows, check_packed_rows, check_gradients, check_optimizers), DIMS
    ):
        check(kern, dim)
    print(f"Lookups, gradients and optimizers agree with PyTorch {torch.__version__}.")
    try:
        import fbgemm_gpu
    except ImportError:
        print("The comparison with fbgemm_gpu was skipped, since it is not installed.")
        return
    for dim in DIMS:
        check_fbgemm(kern, dim)
    print(f"Lookups and row-wise Adagrad agree with fbgemm_gpu {fbgemm_gpu.__version__}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
