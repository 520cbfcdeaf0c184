"""The lookup that the fused and the dense tables share: an autograd Function when eager, and two operators
when compiled.

The operators take a handle of the module, since a compiler cannot represent a fused step or a cache. The
backward stays in the graph because it returns the gradient of the module's anchor: its flat weights if it is
dense, and otherwise an empty Parameter that stands for the tables.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple, NoReturn
from weakref import ref

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from kern._cache import Ticket
from kern._embedding import Bags
from kern._tables import Preparation
from kern._types import BadIndices, Pooling
from kern.fbgemm._training_batches import set_variable_batches
from kern.fbgemm._training_buffers import KernelViews, starts
from kern.fbgemm._training_inputs import watch_inputs
from kern.fbgemm._training_options import float_dtype
from kern.fbgemm._types import PoolingMode, SparseType
from kern.torch._batches import BatchGradient
from kern.torch._handles import module_of, new_handle
from kern.torch._library import define, is_exporting, is_traced

_POOLINGS: dict[PoolingMode, Pooling] = {
    PoolingMode.SUM: "sum",
    PoolingMode.MEAN: "mean",
    PoolingMode.NONE: "none",
}
_RECEIPT = "_kern_receipt"


class Receipt(NamedTuple):
    """What a lookup leaves for its backward."""

    updates: int = -1  # the module's count of them, or -1 if that is not known
    ticket: Ticket | None = None  # holds the rows in a cache
    frozen_tables: Set[int] = frozenset()


class BatchedTables(nn.Module):
    """A subclass stores the tables, and defines _anchor_and_flats(), _look_up() and _backward()."""

    _bad_indices: BadIndices = "fail"
    _holders: Sequence[ref[nn.Module]] = ()  # see follow()

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        feature_table_map: Sequence[int] | None,
        weights_precision: SparseType,
        pooling_mode: PoolingMode,
        output_dtype: SparseType,
    ) -> None:
        super().__init__()
        self._shapes = [(int(rows), int(dim)) for rows, dim in shapes]
        self.dims = [dim for _, dim in self._shapes]
        every = range(len(shapes))
        self.feature_table_map = list(every if feature_table_map is None else feature_table_map)
        if not self.feature_table_map or any(table not in every for table in self.feature_table_map):
            raise ValueError(f"feature_table_map is {self.feature_table_map}, for {len(shapes)} tables")
        if any(rows < 0 or dim < 1 for rows, dim in self._shapes):
            raise ValueError(f"tables need rows >= 0 and dim >= 1, not {self._shapes}")
        self.pooling_mode = PoolingMode(pooling_mode)
        if self.pooling_mode == PoolingMode.NONE and len(set(self.dims)) > 1:
            raise ValueError(f"tables without pooling must be equally wide, not {self.dims}")
        float_dtype("weights_precision", weights_precision)
        self.weights_precision, self.output_dtype = weights_precision, output_dtype.as_int()
        self.uuid = str(uuid.uuid4())
        self._result_dtype = float_dtype("output_dtype", output_dtype)
        self._pooling = _POOLINGS[self.pooling_mode]
        self._feature_tables = tuple(self.feature_table_map)
        self._feature_dims = [self.dims[table] for table in self._feature_tables]
        self.total_D, self.max_D = sum(self._feature_dims), max(self.dims)
        self._preparation = Preparation()
        self._views: KernelViews | None = None
        self._handle = new_handle(self)

    def split_embedding_weights(self) -> list[Tensor]:
        raise NotImplementedError

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.split_embedding_weights():
            table.uniform_(min_val, max_val)

    def follow(self, holders: Sequence[nn.Module]) -> None:
        """From now on, table t trains only while `holders[t].weight` needs a gradient.

        The result of a lookup keeps its graph even if all tables are frozen, since the ranks that have no
        shard still take part in the collectives of the backward.
        """
        self._holders = [ref(holder) for holder in holders]  # their parameters lead back to this module

    def _frozen_tables(self) -> set[int]:
        frozen = set()
        for table, weak in enumerate(self._holders):
            holder: Any = weak()
            if holder is not None and not holder._parameters["weight"].requires_grad:
                frozen.add(table)
        return frozen

    def extra_repr(self) -> str:
        return f"tables={self._shapes}, features={len(self._feature_tables)}, pooling={self._pooling!r}"

    def __getstate__(self) -> dict[str, Any]:
        holders = [weak() for weak in self._holders]
        changed = {"_views": None, "_holders": [] if None in holders else holders}
        return {**super().__getstate__(), **changed}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._handle = new_handle(self)
        self.follow(state.get("_holders", ()))
        watch_inputs(self)

    def __prepare_scriptable__(self) -> NoReturn:
        _refuse_capture("torch.jit.script")

    def _describe_layout(self, device: torch.device) -> None:
        """No kernel reads these buffers. FBGEMM's state_dict has them."""
        first_rows = starts(rows for rows, _ in self._shapes)
        by_feature = [first_rows[table] for table in (*self._feature_tables, -1)]
        columns = torch.tensor(starts(self._feature_dims), dtype=torch.int32, device=device)
        self.register_buffer("D_offsets", columns)
        self.register_buffer("hash_size_cumsum", torch.tensor(by_feature, device=device))
        self.register_buffer("feature_dims", torch.tensor(self._feature_dims, device="cpu"))

    def _forward(
        self,
        anchor: Tensor,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        feature_requires_grad: Tensor | None,
        batch_sizes: Sequence[Sequence[int]] | None,
    ) -> Tensor:
        sizes = None if batch_sizes is None else self._flat_sizes(batch_sizes)
        if weights is not None:
            if self._pooling == "none":
                raise NotImplementedError("per_sample_weights need pooling, and pooling_mode is NONE")
            weights = weights.float()
            if feature_requires_grad is not None:
                weights = self._detach_features(weights, feature_requires_grad, offsets, sizes)
        trains = anchor.requires_grad and torch.is_grad_enabled()
        if is_traced(indices):
            if is_exporting():
                _refuse_capture("torch.export")
            layout = self._feature_dims, self._pooling == "none", self._result_dtype
            result: Tensor = torch.ops.kern.batched_lookup(
                self._handle, anchor, indices, offsets, weights, sizes, *layout, trains
            )[0]
        elif trains or (weights is not None and weights.requires_grad and torch.is_grad_enabled()):
            result = _EagerLookup.apply(self, anchor, indices, offsets, weights, sizes)  # type: ignore[no-untyped-call]
        else:
            result = self._look_up(anchor, self._bags(indices, offsets, weights, sizes), False)[0]
        return result

    def _flat_sizes(self, batch_sizes: Sequence[Sequence[int]]) -> list[int]:
        if self._pooling == "none":
            raise NotImplementedError(
                "batch_size_per_feature_per_rank needs pooling, and pooling_mode is NONE"
            )
        ranks = {len(of_feature) for of_feature in batch_sizes}
        if len(batch_sizes) != len(self._feature_tables) or len(ranks) != 1 or 0 in ranks:
            raise ValueError(
                f"batch_size_per_feature_per_rank must have {len(self._feature_tables)} lists of one length"
            )
        return [size for of_feature in batch_sizes for size in of_feature]

    def _detach_features(
        self, weights: Tensor, wanted: Tensor, offsets: Tensor, sizes: Sequence[int] | None
    ) -> Tensor:
        """The weights of the features that are not `wanted` get a gradient of zero."""
        features = len(self._feature_tables)
        if wanted.numel() != features:
            raise ValueError(f"feature_requires_grad must have {features} entries, not {wanted.numel()}")
        if sizes is None:
            last_bags = torch.arange(1, features) * ((len(offsets) - 1) // features)
        else:
            last_bags = torch.tensor(sizes).view(features, -1).sum(1).cumsum(0)[:-1]
        positions = torch.arange(len(weights), device=weights.device)
        feature_of = torch.bucketize(positions, offsets[last_bags].long(), right=True)
        return torch.where(wanted.to(weights.device, torch.bool)[feature_of], weights, weights.detach())

    def _bags(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None, sizes: Sequence[int] | None
    ) -> Bags[Tensor]:
        bags = Bags(
            indices,
            offsets,
            sample_weights=weights,
            feature_tables=self._feature_tables,
            pooling=self._pooling,
            bad_indices=self._bad_indices,
        )
        if sizes is not None:
            set_variable_batches(bags, sizes)
        return bags

    def _anchor_and_flats(self) -> tuple[Tensor, list[Tensor]]:
        """The anchor, and the flat buffers that hold the tables."""
        raise NotImplementedError

    def _look_up(self, anchor: Tensor, bags: Bags[Tensor], trains: bool) -> tuple[Tensor, Receipt]:
        raise NotImplementedError

    def _backward(
        self, anchor: Tensor, batch: BatchGradient, receipt: Receipt, trains: bool, wants_weights: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Returns the gradients of the anchor and of the sample weights, where they are asked for.

        As in PyTorch, a table gets no gradient if it was frozen at the lookup, or is frozen now.
        A batch without a `borrowed_version` is valid only during the call.
        """
        raise NotImplementedError


def _refuse_capture(tool: str) -> NoReturn:
    raise NotImplementedError(
        f"{tool} cannot capture kern's training tables: use torch.compile, or quantize the model first"
    )


class _EagerLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        module: BatchedTables,
        anchor: Tensor,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        sizes: list[int] | None,
    ) -> Tensor:
        wanted = ctx.needs_input_grad
        # Autograd notices if these are modified. The gradient of sample weights reads dense tables too.
        ctx.save_for_backward(indices, offsets, weights, anchor if wanted[4] else None)
        result, receipt = module._look_up(anchor, module._bags(indices, offsets, weights, sizes), wanted[1])
        ctx.lookup = module, anchor, sizes, receipt
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The wrapper matters only under create_graph=True.
        return (_guarded_eager_backward if torch.is_grad_enabled() else _eager_backward)(ctx, gradient)


def _eager_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (module, anchor, sizes, receipt), wanted = ctx.lookup, ctx.needs_input_grad
    bags = module._bags(*ctx.saved_tensors[:3], sizes)
    batch = BatchGradient(bags, gradient, receipt.ticket, gradient._version)
    of_anchor, of_weights = module._backward(anchor, batch, receipt, wanted[1], wanted[4])
    return None, of_anchor, None, None, of_weights, None


_guarded_eager_backward: Callable[[Any, Tensor], tuple[Tensor | None, ...]] = once_differentiable(
    _eager_backward
)


def _lookup(handle: Tensor, anchor: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """Returns the result and a copy of the handle, whose storage carries the receipt to the backward."""
    module = module_of(handle)
    result, receipt = module._look_up(anchor, module._bags(*args[:4]), args[-1])
    for_backward = handle.clone()
    vars(for_backward.untyped_storage())[_RECEIPT] = receipt
    return result, for_backward


def _fake_lookup(*args: Any) -> tuple[Tensor, Tensor]:
    handle, _, indices, offsets, _, sizes, dims, is_sequence, dtype, _ = args
    shape: tuple[int, ...] = (offsets.shape[0] - 1) // len(dims), sum(dims)
    if is_sequence:
        shape = indices.numel(), dims[0]
    elif sizes is not None:
        ranks = len(sizes) // len(dims)
        shape = (sum(size * dims[place // ranks] for place, size in enumerate(sizes)),)
    return indices.new_empty(shape, dtype=dtype), torch.empty_like(handle)


def _lookup_backward(handle: Tensor, unique: Tensor, anchor: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    module, (gradient, trains, wants_weights) = module_of(handle), args[4:]
    receipt = getattr(handle.untyped_storage(), _RECEIPT, Receipt())
    batch = BatchGradient(module._bags(*args[:4]), gradient, receipt.ticket)
    of_anchor, of_weights = module._backward(anchor, batch, receipt, trains, wants_weights)
    return (
        of_anchor if trains else anchor.new_empty(0),
        of_weights if wants_weights else unique.new_empty(0),
    )


def _fake_lookup_backward(*args: Any) -> tuple[Tensor, Tensor]:
    _, unique, anchor, indices, *_, trains, wants_weights = args
    return anchor.new_empty(anchor.shape if trains else 0), unique.new_empty(
        indices.shape if wants_weights else 0
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[1:5])
    ctx.sizes = inputs[5]


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
    handle, *tensors = ctx.saved_tensors
    trains, wants_weights = ctx.needs_input_grad[1], ctx.needs_input_grad[4]
    # The compiler merges calls that have equal arguments, but takes no two torch.empty() results as equal.
    unique = torch.empty(1, dtype=torch.float32, device=gradient.device)
    of_anchor, of_weights = torch.ops.kern.batched_lookup_backward(
        handle, unique, *tensors, ctx.sizes, gradient, trains, wants_weights
    )
    return None, of_anchor if trains else None, None, None, of_weights if wants_weights else None, *[None] * 5


_BATCH = "Tensor anchor, Tensor indices, Tensor offsets, Tensor? sample_weights, SymInt[]? batch_sizes"
define(
    f"batched_lookup(Tensor handle, {_BATCH}, int[] feature_dims, bool is_sequence, ScalarType dtype, "
    "bool trains) -> (Tensor, Tensor)",
    _lookup,
    _fake_lookup,
    setup_context=_setup_context,
    backward=_backward,
)
define(
    f"batched_lookup_backward(Tensor handle, Tensor unique, {_BATCH}, Tensor gradient, bool trains, "
    "bool wants_weights) -> (Tensor, Tensor)",
    _lookup_backward,
    _fake_lookup_backward,
)
