"""PyTorch's and fbgemm_gpu's ways of doing the work of a lookup case."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from kit.lookups import EPSILON, RATE, Lookups
from kit.tables import BITS, Group, GroupBatch
from kit.workload import CHECKED_TURN, Contender, Ways

# Peers add in another order. They round sums to f16 where the rows are f16.
TOLERANCES = {"f32": 1e-3, "f16": 4e-3, "q8": 1e-3, "q4": 1e-3}
HALF_HEADER_TOLERANCE = 3e-2  # fbgemm_gpu keeps the scale and bias of 8-bit rows as f16


def pool_floats(group: Group, share: GroupBatch) -> Tensor:
    """The output has the type of the rows, so for f16 it is half the size of kern's f32."""
    return embedding_bag(share.indices, group.rows, share.offsets, mode="sum", include_last_offset=True)


def select_rows(group: Group, share: GroupBatch) -> Tensor:
    return group.rows.index_select(0, share.indices)


def pool_packed(operator: Any, group: Group, share: GroupBatch) -> Tensor:
    pooled: Tensor = operator(group.rows, share.indices, share.offsets, include_last_offset=True)
    return pooled


def pytorch_forward(lookups: Lookups) -> Ways:
    """One call for each dimension. Its output stays in PyTorch's own layout while it is timed."""
    case, tables, shares = lookups.case, lookups.tables, lookups.shares
    pools: dict[str, Callable[[Group, GroupBatch], Tensor]] = {"embedding_bag": pool_floats}
    if case.format in ("q8", "q4"):
        name = f"embedding_bag_{'byte' if case.format == 'q8' else '4bit'}_rowwise_offsets"
        pools = {name: partial(pool_packed, getattr(torch.ops.quantized, name))}
    elif set(case.shape.lengths) == {1}:
        pools["index_select"] = select_rows

    def way(pool: Callable[[Group, GroupBatch], Tensor]) -> Contender:
        def call(turn: int) -> list[Tensor]:
            return list(map(pool, tables.groups, shares[lookups.batch_of(turn)]))

        return Contender(call, lambda: [tables.by_sample(call(CHECKED_TURN))], TOLERANCES[case.format])

    return {name: way(pool) for name, pool in pools.items()}


def sum_by_coalescing(group: Group, indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """What autograd does for a sparse embedding_bag."""
    summed = torch.sparse_coo_tensor(
        indices[None], values, group.rows.shape, check_invariants=False
    ).coalesce()
    return summed.indices()[0], summed.values()


def sum_by_atomics(group: Group, indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    rows, places = torch.unique(indices, return_inverse=True)
    return rows, values.new_zeros(len(rows), group.dim).index_add_(0, places, values)


def pytorch_backward(lookups: Lookups) -> Ways:
    """torch.optim lacks row-wise Adagrad, so its step is written out."""
    case, groups, shares = lookups.case, lookups.tables.groups, lookups.shares
    gradients = lookups.tables.by_group(lookups.gradient)
    are_bags_of_one = set(case.shape.lengths) == {1}

    def way(add_up: Callable[[Group, Tensor, Tensor], tuple[Tensor, Tensor]]) -> Contender:
        def call(turn: int) -> None:
            for group, share, gradient in zip(groups, shares[lookups.batch_of(turn)], gradients, strict=True):
                of_lookups = gradient if are_bags_of_one else gradient.index_select(0, share.bags)
                rows, sums = add_up(group, share.indices, of_lookups)
                variance = group.arrays["variance"][rows] + sums.square().mean(1)
                group.arrays["variance"][rows] = variance
                steps = sums * (-RATE / (variance.sqrt() + EPSILON))[:, None]
                group.rows.index_add_(0, rows, steps.to(group.rows.dtype))

        return Contender(call, partial(lookups.outputs_of, call), TOLERANCES[case.format])

    return {"coalesce": way(sum_by_coalescing), "index_add": way(sum_by_atomics)}


def pytorch(lookups: Lookups) -> Ways:
    return pytorch_backward(lookups) if lookups.trains else pytorch_forward(lookups)


def fbgemm_type(format: str) -> Any:
    types = importlib.import_module("fbgemm_gpu.split_embedding_configs").SparseType
    return types[f"{'FP' if format.startswith('f') else 'INT'}{BITS[format]}"]


def fbgemm_floats(lookups: Lookups) -> Contender:
    training = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    case, arrays = lookups.case, lookups.tables.arrays
    place = training.EmbeddingLocation.DEVICE, training.ComputeDevice.CUDA
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, dim, *place) for rows, dim in zip(case.shape.rows, case.shape.dims, strict=True)],
        weights_precision=fbgemm_type(case.format),
        output_dtype=fbgemm_type(case.output),
        optimizer=training.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
        stochastic_rounding=False,
    )

    def copies() -> Iterator[tuple[Tensor, Tensor]]:
        """Autograd does not see a write to `data`, so the graphs below stay valid."""
        weights = (table.data for table in module.split_embedding_weights())
        yield from zip(weights, (a["rows"] for a in arrays), strict=True)
        if lookups.trains:
            variances = (state[0].data for state in module.split_optimizer_states())
            yield from zip(variances, (a["variance"] for a in arrays), strict=True)

    def forward(turn: int) -> Any:
        batch = lookups.batches[lookups.batch_of(turn)]
        with torch.no_grad():
            return module(batch.indices, batch.offsets)

    # The forwards that the backwards need run now, outside the clock.
    graphs = [module(batch.indices, batch.offsets) for batch in lookups.batches] if lookups.trains else []

    def backward(turn: int) -> None:
        graphs[lookups.batch_of(turn)].backward(lookups.gradient, retain_graph=True)

    call = backward if lookups.trains else forward
    return Contender(call, partial(lookups.outputs_of, call, copies), TOLERANCES[case.format])


def fbgemm_packed(lookups: Lookups) -> Contender:
    inference = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
    case = lookups.case
    kind = fbgemm_type(case.format), inference.EmbeddingLocation.DEVICE
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", rows, dim, *kind) for rows, dim in zip(case.shape.rows, case.shape.dims, strict=True)],
        output_dtype=fbgemm_type(case.output),
    )
    module.initialize_weights()
    for (codes, header), arrays in zip(module.split_embedding_weights(), lookups.tables.arrays, strict=True):
        code_bytes = codes.shape[1]
        codes.copy_(arrays["rows"][:, :code_bytes])
        ours = arrays["rows"][:, code_bytes:].contiguous()
        header.copy_(ours.view(torch.float32).half().view(torch.uint8) if case.format == "q8" else ours)
    batches = [(batch.indices.int(), batch.offsets.int()) for batch in lookups.batches]

    def call(turn: int) -> Any:
        return module(*batches[lookups.batch_of(turn)])

    return Contender(call, partial(lookups.outputs_of, call), HALF_HEADER_TOLERANCE)


def fbgemm_gpu(lookups: Lookups) -> Ways:
    is_packed = lookups.case.format.startswith("q")
    return {"table_batched": fbgemm_packed(lookups) if is_packed else fbgemm_floats(lookups)}
