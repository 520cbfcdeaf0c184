"""The sparse cases in fbgemm-gpu-cpu, PyTorch, scikit-learn and NumPy. pytorch.c runs this.

Each operation returns the call to time, with all its arguments made beforehand.
"""

import ctypes
import importlib
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_trainers import view

# These peers allocate their outputs. Keeping freed memory spares them a page fault for each 4 KiB.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)

ROLES = ["bounds", "vectors", "values", "weights", "positions", "destinations", "order", "gradient"]
ROLES += ["predictions", "labels"]
TYPES = {1: torch.float32, 2: torch.float16, 3: torch.bfloat16, 6: torch.int32, 7: torch.int64}
OFFSETS, LENGTHS, STARTS = range(3)
MOST_FEATURES, ID_ROWS, ZIPF_EXPONENT = 32, 10_000_000, 1.15
INT, INT64, POINTER = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p
fbgemm = torch.ops.fbgemm

Call = Callable[[], Any]
Inputs = types.SimpleNamespace


class Part(ctypes.Structure):
    _fields_ = (("type", INT), ("count", INT64), ("first_byte", INT64))


class Case(ctypes.Structure):
    """`bench_sparse` of sparse.h."""

    _fields_ = (
        ("operation", ctypes.c_char_p),
        *((name, INT64) for name in ("features", "batch", "length", "dim", "ways", "padded_batch")),
        *((name, INT) for name in ("form", "bounds_type", "type")),
        *((name, ctypes.c_bool) for name in ("weighted", "zipf")),
        *((name, Part * len(ROLES)) for name in ("inputs", "outputs")),
        ("width", INT64),
        *((name, INT64 * MOST_FEATURES) for name in ("widths", "order")),
    )


def tensors(address: int, parts: list[Part]) -> list[Any]:
    return [view(address + p.first_byte, TYPES[p.type], p.count) if p.count else None for p in parts]


def to_offsets(_: Case, x: Inputs) -> Call:
    return partial(fbgemm.asynchronous_complete_cumsum.default, x.bounds)


def to_lengths(_: Case, x: Inputs) -> Call:
    return partial(torch.sub, x.bounds[1:], x.bounds[:-1], out=torch.empty_like(x.bounds[1:]))


def concat(c: Case, x: Inputs) -> Call:
    weights = x.weights if c.weighted else torch.empty(c.features, 0)
    arguments: list[Any] = [
        list(a.view(c.features, a.numel() // c.features)) for a in (x.values, x.bounds, weights)
    ]
    if c.form == STARTS:
        arguments.append(torch.zeros(c.features, dtype=torch.bool))
    if c.padded_batch:
        arguments.append(c.padded_batch)
    name = (
        "padding_fused_" * (c.padded_batch > 0) + "tbe_input_combine" + "_with_length" * (c.form == LENGTHS)
    )
    combine = getattr(fbgemm, name).default

    def call() -> tuple[torch.Tensor, ...]:
        values, bounds, weights = combine(*arguments)
        return bounds, values, weights

    return call


def permute(c: Case, x: Inputs) -> Call:
    op = fbgemm.permute_1D_sparse_data if c.batch == 1 else fbgemm.permute_2D_sparse_data
    lengths = x.bounds.view(c.features, c.batch).squeeze(1)
    return partial(op.default, x.order, lengths, x.values, x.weights, len(x.values))


def bucketize(c: Case, x: Inputs) -> Call:
    blocks = torch.full((c.features,), c.width, dtype=x.values.dtype)
    op = fbgemm.block_bucketize_sparse_features.default
    return partial(op, x.bounds, x.values, c.weighted, c.weighted, blocks, c.ways, x.weights)


def merge(c: Case, x: Inputs) -> Call:
    parts = list(x.values.view(c.features, c.batch, c.dim))
    return partial(fbgemm.merge_pooled_embeddings.default, parts, c.batch, torch.device("cpu"))


def columns(c: Case, x: Inputs) -> Call:
    starts, order = torch.arange(c.features + 1) * c.dim, torch.tensor(c.order[: c.features])
    op = fbgemm.permute_pooled_embs.default
    return partial(op, x.values.view(c.batch, -1), starts, order, starts, order.argsort())


def to_dense(c: Case, x: Inputs) -> Call:
    if c.features == 1:
        op = fbgemm.jagged_to_padded_dense_forward.default
        return partial(op, x.values.view(-1, c.dim), [x.bounds], [c.width], 0.0)
    keys = [f * c.batch * c.length for f in range(c.features + 1)]
    op = fbgemm.stacked_jagged_1d_to_dense.default
    return partial(op, x.values, x.bounds.view(c.features, c.batch), keys, c.widths[: c.features], 0)


def to_jagged(c: Case, x: Inputs) -> Call:
    dense = x.values.view(c.batch, c.width, c.dim)
    return partial(fbgemm.dense_to_jagged_forward.default, dense, [x.bounds], c.batch * c.length)


def factors(c: Case, x: Inputs) -> tuple[torch.Tensor, ...]:
    return x.vectors.view(-1, c.width), x.values.view(-1, c.dim), x.bounds


def product(c: Case, x: Inputs) -> Call:
    return partial(fbgemm.batched_dense_vec_jagged_2d_mul_forward.default, *factors(c, x))


def gradients(c: Case, x: Inputs) -> Call:
    op = fbgemm.batched_dense_vec_jagged_2d_mul_backward.default
    return partial(op, x.gradient.view(c.batch * c.ways, -1), *factors(c, x))


def invert(_: Case, x: Inputs) -> Call:
    return partial(fbgemm.invert_permute.default, x.order)


def ranges(c: Case, x: Inputs) -> Call:
    return partial(fbgemm.offsets_range.default, x.bounds, c.features * c.batch * c.length)


def sums(_: Case, x: Inputs) -> Call:
    return partial(fbgemm.segment_sum_csr.default, 1, x.bounds, x.values)


def select(c: Case, x: Inputs) -> Call:
    values = x.values.view(-1, c.dim)
    return lambda: fbgemm.jagged_index_select.default(values, x.bounds, x.order, len(values))[::-1]


def select_gradient(c: Case, x: Inputs) -> Call:
    gradient, ends = x.values.view(-1, c.dim), (x.bounds[x.order].cumsum(0), x.bounds.cumsum(0))
    return partial(
        fbgemm.jagged_index_add_2d_forward.default, gradient, x.order, *ends, len(gradient), len(gradient)
    )


def select_rows(c: Case, x: Inputs) -> Call:
    sizes = [c.batch] * c.features, [c.batch] * c.features, [c.dim] * c.features
    return partial(fbgemm.batch_index_select_dim0.default, x.values, x.order.repeat(c.features), *sizes, True)


def rows_gradient(c: Case, x: Inputs) -> Call:
    tables = torch.zeros_like(x.values, requires_grad=True)
    selected = select_rows(c, Inputs(values=tables, order=x.order))()
    return partial(torch.autograd.grad, selected, tables, x.values, retain_graph=True)


def regroup(c: Case, x: Inputs) -> Call:
    half, parts = c.features // 2, list(x.values.view(2, c.batch, -1))
    keys, groups = (
        [list(map(str, a[:half])), list(map(str, a[half : c.features]))] for a in (range(c.features), c.order)
    )
    arguments = fbgemm.kt_regroup_arguments(parts[0], keys, [[c.dim] * half] * 2, groups)
    return partial(fbgemm.permute_multi_embedding.default, parts, *arguments)


def auc(c: Case, x: Inputs) -> Call:
    from sklearn.metrics import roc_auc_score

    labels, scores = (a.float().view(c.features, -1).numpy() for a in (x.labels, x.predictions))
    weights = x.weights.view(c.features, -1).numpy() if c.weighted else [None] * c.features
    tasks = list(zip(labels, scores, weights, strict=True))
    return lambda: np.array([roc_auc_score(y, p, sample_weight=w) for y, p, w in tasks]).view(np.int64)


def zipf(c: Case, _: Inputs) -> Call:
    draw = partial(np.random.default_rng(1).zipf, ZIPF_EXPONENT, c.batch)
    return draw if TYPES[c.type] == torch.int64 else lambda: ((draw() - 1) % ID_ROWS).astype(np.int32)


def set_up(c: Case, src: int, dst: int) -> Call:
    """Also makes the call once, and copies its results to where kern's go."""
    if c.operation not in (b"to_lengths", b"auc", b"zipf"):
        importlib.import_module("fbgemm_gpu")
    inputs = Inputs(**dict(zip(ROLES, tensors(src, c.inputs), strict=True)))
    call: Call = globals()[c.operation.decode()](c, inputs)
    results = call()
    results = results if isinstance(results, tuple | list) else [results]
    flat = [torch.as_tensor(x).flatten() for x in results if x is not None and len(x)]
    outputs = [x for x in tensors(dst, c.outputs) if x is not None]
    for output, result in zip(outputs, flat if len(outputs) > 1 else [torch.cat(flat)], strict=True):
        output.copy_(result)
    return call


calls: list[Call] = []


def run(is_first: bool, case: int, src: int, dst: int) -> int:
    if is_first:
        calls[:] = [set_up(Case.from_address(case), src, dst)]
    else:
        calls[0]()
    return 1


RUN_FROM_C = ctypes.CFUNCTYPE(INT, ctypes.c_bool, POINTER, POINTER, POINTER)(run)
