"""The index, jagged and pooled operators of torch.ops.fbgemm, on kern and on fbgemm_gpu."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import two_libraries
from measure import Call, Case, Setup
from torch import Tensor

FEATURES, DIM, MEAN_LENGTH, BATCHES = 26, 64, 5, (1, 2048)
ops = torch.ops.fbgemm


class Inputs:
    """A batch of ids, and the pooled output of their lookup."""

    def __init__(self, batch: int, device: torch.device) -> None:
        self.batch = batch
        with device:
            self.lengths = torch.randint(2 * MEAN_LENGTH + 1, (FEATURES * batch,), dtype=torch.int32)
            self.offsets = ops.asynchronous_complete_cumsum(self.lengths)
            self.count = int(self.offsets[-1])
            self.ids, self.weights = torch.randint(10**6, (self.count,)), torch.rand(self.count)
            self.features, self.segments = (torch.randperm(n).int() for n in (FEATURES, FEATURES * batch))
            self.samples = torch.randint(batch, (FEATURES, batch))
            self.pooled = torch.rand(batch, FEATURES * DIM)


def with_backward(forward: Callable[..., Any], *inputs: Tensor) -> Call:
    leaves = [x.clone().requires_grad_() for x in inputs]
    given = [torch.ones_like(y) for y in forward(*leaves)]
    return lambda: torch.autograd.grad(forward(*leaves), leaves, given)


def expand(x: Inputs) -> Call:
    starts = torch.arange(FEATURES + 1, dtype=torch.int32, device=x.ids.device) * x.batch
    return partial(ops.expand_into_jagged_permute, x.features, starts, starts, FEATURES * x.batch)


def permute_pooled(x: Inputs, trains: bool = False) -> Call:
    kind = importlib.import_module("fbgemm_gpu.permute_pooled_embedding_modules").PermutePooledEmbeddings
    module = kind([DIM] * FEATURES, x.features.tolist(), x.pooled.device)
    return with_backward(lambda pooled: [module(pooled)], x.pooled) if trains else partial(module, x.pooled)


def names(x: Inputs) -> tuple[Any, ...]:
    half, keys, shuffled = (
        FEATURES // 2,
        [f"f{f}" for f in range(FEATURES)],
        [f"f{f}" for f in x.features.tolist()],
    )
    return [keys[:half], keys[half:]], [[DIM] * half] * 2, [shuffled[:half], shuffled[half:]]


def halves(x: Inputs) -> list[Tensor]:
    return [half.contiguous() for half in x.pooled.chunk(2, 1)]


def permute_multi(x: Inputs, trains: bool = False) -> Call:
    arguments = ops.kt_regroup_arguments(x.pooled, *names(x))
    if trains:
        return with_backward(lambda *parts: ops.permute_multi_embedding(list(parts), *arguments), *halves(x))
    return partial(ops.permute_multi_embedding, halves(x), *arguments)


def select_segments(x: Inputs) -> Call:
    rows = x.weights[:, None].repeat(1, 8)
    return with_backward(lambda values: ops.jagged_index_select(values, x.lengths, x.segments)[:1], rows)


def select_by_ends(x: Inputs) -> Call:
    ends = x.lengths.cumsum(0), x.lengths[x.segments].cumsum(0)
    return partial(ops.jagged_index_select_2d_forward_v2, x.ids[:, None], x.segments.long(), *ends)


def batch_select(x: Inputs) -> Call:
    sizes = [x.batch] * FEATURES, [x.batch] * FEATURES, [DIM] * FEATURES
    indices = x.samples.flatten()
    return with_backward(
        lambda flat: [ops.batch_index_select_dim0(flat, indices, *sizes, True)], x.pooled.flatten()
    )


def group_select(x: Inputs) -> Call:
    indices = list(x.samples)
    return with_backward(
        lambda *tables: ops.group_index_select_dim0(list(tables), indices), *x.pooled.view(FEATURES, -1, DIM)
    )


OPERATORS: dict[str, Callable[[Inputs], Call]] = {
    "complete_cumsum": lambda x: partial(ops.asynchronous_complete_cumsum, x.lengths),
    "inclusive_cumsum": lambda x: partial(ops.asynchronous_inclusive_cumsum, x.lengths),
    "exclusive_cumsum": lambda x: partial(ops.asynchronous_exclusive_cumsum, x.lengths),
    "offsets_range": lambda x: partial(ops.offsets_range, x.offsets.long(), x.count),
    "segment_sum_csr": lambda x: partial(ops.segment_sum_csr, 1, x.offsets, x.weights),
    "invert_permute": lambda x: partial(ops.invert_permute, x.segments),
    "expand_into_jagged_permute": expand,
    "permute_1D": lambda x: partial(ops.permute_1D_sparse_data, x.segments, x.lengths, x.ids, None, x.count),
    "permute_2D": lambda x: partial(
        ops.permute_2D_sparse_data, x.features, x.lengths.view(FEATURES, -1), x.ids, x.weights, x.count
    ),
    "jagged_to_padded_dense": lambda x: partial(ops.jagged_to_padded_dense, x.ids, [x.offsets], [8], 0),
    "jagged_index_select+backward": select_segments,
    "jagged_index_select_2d_forward_v2": select_by_ends,
    "batch_index_select+backward": batch_select,
    "group_index_select+backward": group_select,
    "permute_pooled_embs": permute_pooled,
    "permute_pooled_embs+backward": partial(permute_pooled, trains=True),
    "permute_multi_embedding": permute_multi,
    "permute_multi_embedding+backward": partial(permute_multi, trains=True),
    "regroup_keyed_tensor": lambda x: partial(ops.regroup_keyed_tensor, halves(x), *names(x)),
    "merge_pooled_embeddings": lambda x: partial(
        ops.merge_pooled_embeddings, halves(x), x.batch, x.pooled.device
    ),
}


class Operator:
    def __init__(self, name: str, batch: int, device: torch.device) -> None:
        importlib.import_module("fbgemm_gpu")
        self.call = OPERATORS[name](Inputs(batch, device))

    def results(self) -> dict[str, Tensor]:
        made = self.call()
        listed = made if isinstance(made, tuple | list) else [made]
        return {f"result {i}": x for i, x in enumerate(listed) if isinstance(x, Tensor)}

    def prepare(self) -> None:
        pass

    def run(self) -> object:
        return self.call()


def cases(setup: Setup) -> Iterator[Case]:
    for name in OPERATORS if two_libraries.has_torchrec() else ():
        for batch in BATCHES:
            job = partial(Operator, name, min(batch, 3) if setup.smoke else batch, setup.device)
            make = partial(two_libraries.contenders, job, setup, 1e-5)
            yield Case(
                {"py_fbgemm_ops": [0]},
                f"{name},B={batch}",
                "batch of 1" if batch == 1 else "large batch",
                make,
            )
