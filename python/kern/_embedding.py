"""Table-batched embeddings: looking up bags of rows in many tables at once, and training those rows.

Results are of the kind of the indices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, Generic, Literal

from kern import _native
from kern._errors import wrong_type
from kern._tables import NativeTables, Table, TableSet, fields_of, native_tables
from kern._types import Array, BadIndices, DType, Kind, Pooling, RowFormat

# The native module takes optimizers and bags as tuples, whose order python/native/embedding.c repeats.
_optimizer_fields = attrgetter(
    "kind", "decay", "weight_decay", "epsilon", "beta1", "beta2", "trust", "max_gradient", "rounding", "seed"
)


@dataclass(slots=True, eq=False)
class Bags(Generic[Kind]):
    """A batch of lookups: all the bags of the first feature, then those of the second, and so on.

    Args:
        indices: int32 or int64. -1 names no row: it adds nothing, but counts in the length of its bag.
        offsets: Where each bag starts, and then where the last ends. Without them, each row of a matrix of
            `indices` is a bag.
        sample_weights: A float32 factor for each index, in the shape of `indices`.
        feature_tables: The table that each feature reads. None: feature f reads table f.
        pooling: "none" gives a row for each index.
        bad_indices: "skip" takes each as -1.
        partial: Whether `offsets` may leave indices out, before the first bag or after the last. Otherwise
            that is an OutOfRangeError.
        feature_batches: The number of bags of each feature, if they differ. A pooled result, and its
            gradient, is then a vector: each feature has a block of it, with its bags' rows one after another.
        feature_order: Each feature once, in the order of those blocks. None: the features' own order.
        skipped: An int64 array of one element, which receives the number of bad indices that a call skipped.
    """

    indices: Kind
    offsets: Array | None = None
    _: KW_ONLY
    sample_weights: Array | None = None
    feature_tables: Sequence[int] | None = None
    pooling: Pooling = "sum"
    bad_indices: BadIndices = "fail"
    partial: bool = False
    feature_batches: Sequence[int] | None = None
    feature_order: Sequence[int] | None = None
    skipped: Array | None = None
    _ticket: int = field(default=0, init=False, repr=False)  # see _cache.py


@dataclass(frozen=True)
class Optimizer:
    """How rows are trained. Settings that the kind does not use have no effect.

    Args:
        decay: "l2" adds `weight_decay` to the gradient, as Adam does; "decoupled" is as in AdamW.
        trust: LARS's coefficient.
        max_gradient: Clamps each finite element of the output's gradient.
        rounding, seed: How a new weight becomes a float16 or a bfloat16. "nearest" loses small updates.
    """

    kind: Literal[
        "sgd",
        "adagrad",
        "rowwise_adagrad",
        "adam",
        "partial_rowwise_adam",
        "lamb",
        "lars",
        "partial_rowwise_lamb",
    ] = "sgd"
    _: KW_ONLY
    decay: Literal["l2", "decoupled"] = "l2"
    weight_decay: float = 0.0
    epsilon: float = 1e-8
    beta1: float = 0.9
    beta2: float = 0.999
    trust: float = 0.001
    max_gradient: float = math.inf
    rounding: Literal["nearest", "stochastic"] = "stochastic"
    seed: int = 0

    def __post_init__(self) -> None:
        _native.optimizer_check(_optimizer_fields(self))

    def state_shapes(self, count: int, dim: int) -> dict[str, tuple[int, ...]]:
        """The shapes of the "momentum" and the "variance", if they are kept, for a table of this size."""
        ranks = zip(("momentum", "variance"), _native.optimizer_state(_optimizer_fields(self)), strict=True)
        return {name: (count, dim)[:rank] for name, rank in ranks if rank}


@dataclass(slots=True, eq=False)
class Gradients(Generic[Kind]):
    """Table t has entries offsets[t] to offsets[t + 1] of `rows` and `values`. Later entries are unspecified.

    Args:
        rows: Each row that the batch names, once, in ascending order.
        values: float32, as wide as the widest table.
        sample_weight_gradient: If it was asked for.
    """

    offsets: Kind
    rows: Kind
    values: Kind
    sample_weight_gradient: Kind | None


_SGD = Optimizer()


def bag_fields(bags: Bags[Any]) -> tuple[Any, ...]:
    if not isinstance(bags, Bags):
        raise wrong_type("bags", bags, "a kern.Bags")
    return (
        bags.indices,
        bags.offsets,
        bags.sample_weights,
        bags.feature_tables,
        bags.pooling,
        bags.bad_indices,
        bags.partial,
        bags.feature_batches,
        bags.feature_order,
        bags.skipped,
        bags._ticket,
    )


def embedding_bag(
    rows: Array,
    indices: Kind,
    offsets: Array | None = None,
    *,
    format: RowFormat | None = None,
    dim: int | None = None,
    sample_weights: Array | None = None,
    pooling: Pooling = "sum",
    partial: bool = False,
    dtype: DType = "float32",
    out: Kind | None = None,
) -> Kind:
    """embedding_forward() for one table. The arguments are those of Table and Bags."""
    table = (rows, format, dim, None, None, None, None)
    bags = (indices, offsets, sample_weights, None, pooling, "fail", partial, None, None, None, 0)
    return _native.embedding_forward([table], bags, dtype, out)


def embedding_forward(
    tables: TableSet | Sequence[Table | Array],
    bags: Bags[Kind],
    *,
    dtype: DType = "float32",
    out: Kind | None = None,
) -> Kind:
    """Looks up a batch. Each sample gets a row, with its features side by side.

    Unpooled, each index gets a row, padded with zeros to the widest feature.
    """
    return look_up(native_tables(tables), bags, dtype, out)


def look_up(
    tables: NativeTables, bags: Bags[Kind], dtype: DType = "float32", out: Kind | None = None
) -> Kind:
    result: Kind = _native.embedding_forward(tables, bag_fields(bags), dtype, out)
    return result


def embedding_update(
    tables: TableSet | Sequence[Table | Array],
    bags: Bags[Kind],
    gradient: Array,
    learning_rate: float,
    optimizer: Optimizer = _SGD,
    *,
    step: int = 0,
    sample_weight_gradient: bool = False,
    out: Kind | None = None,
) -> Kind | None:
    """Applies the optimizer, in place, once to each row that the batch names.

    If a NaN or an infinity would reach a row, or a value so large that the update could overflow, it changes
    nothing and raises OutOfRangeError.

    Args:
        gradient: Of embedding_forward()'s result.
        step: The number of this step, from 1. The Adams and LAMB need it. Without it, the noise of stochastic
            rounding depends on the process's earlier updates.
        sample_weight_gradient: Whether to return it.
    """
    return bound_update(
        native_tables(tables), bags, gradient, learning_rate, optimizer, step, sample_weight_gradient, out
    )()


def bound_update(
    tables: NativeTables,
    bags: Bags[Kind],
    gradient: Array,
    learning_rate: float,
    optimizer: Optimizer,
    step: int,
    sample_weight_gradient: bool = False,
    out: Kind | None = None,
) -> Callable[[], Kind | None]:
    """Prepares embedding_update() as a callable that runs no Python code, so no interrupt can split it."""
    if not isinstance(optimizer, Optimizer):
        raise wrong_type("optimizer", optimizer, "a kern.Optimizer")
    return partial(
        _native.embedding_update,
        tables,
        bag_fields(bags),
        gradient,
        learning_rate,
        _optimizer_fields(optimizer),
        step,
        sample_weight_gradient,
        out,
    )


def embedding_backward(
    tables: TableSet | Sequence[Table | Array],
    bags: Bags[Kind],
    gradient: Array,
    *,
    sample_weight_gradient: bool = False,
    out: Gradients[Kind] | None = None,
) -> Gradients[Kind]:
    """The gradients that embedding_update() would apply, NaNs and infinities too. It changes no table.

    `out` is the result of an earlier call with as many indices, whose arrays are then filled again.
    """
    if out is None:
        return Gradients(
            *_native.embedding_backward(
                native_tables(tables), bag_fields(bags), gradient, True, sample_weight_gradient, None
            )
        )
    if not isinstance(out, Gradients):
        raise wrong_type("out", out, "a kern.Gradients")
    arrays = out.offsets, out.rows, out.values, out.sample_weight_gradient
    out.offsets, out.rows, out.values, out.sample_weight_gradient = _native.embedding_backward(
        native_tables(tables), bag_fields(bags), gradient, True, sample_weight_gradient, arrays
    )
    return out


def dense_update(
    weights: Table | Array,
    gradient: Array,
    learning_rate: float,
    optimizer: Optimizer = _SGD,
    *,
    step: int = 0,
) -> None:
    """Applies the optimizer, in place, to every row of a matrix, as embedding_update() does to some.

    Args:
        weights: A float matrix, or a Table of one with its optimizer's state. A bias is a matrix of one row.
        gradient: float32, with the shape of that matrix.
    """
    if not isinstance(optimizer, Optimizer):
        raise wrong_type("optimizer", optimizer, "a kern.Optimizer")
    _native.dense_update(fields_of([weights]), gradient, learning_rate, _optimizer_fields(optimizer), step)


def sample_weight_backward(tables: NativeTables, bags: Bags[Kind], gradient: Array) -> Kind:
    """Only the gradient of the sample weights, for tables that are not trained."""
    result: Kind = _native.embedding_backward(tables, bag_fields(bags), gradient, False, True)[3]
    return result
