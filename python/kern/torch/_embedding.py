"""Embedding tables that are trained."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self
from weakref import ref

import torch
from torch import Tensor, nn

from kern._cache import CacheInfo
from kern._embedding import Bags, Optimizer, bound_update, look_up, sample_weight_backward
from kern._runtime import synchronize
from kern._tables import NativeTables, Preparation, Table, fields_of
from kern._types import BadIndices, CachePolicy, Device, Pooling
from kern.torch import _guards, _memory
from kern.torch._anchor_value import as_addend, is_capturing, stamp_of, uncounted
from kern.torch._batches import BatchGradient
from kern.torch._cached import CachedTables
from kern.torch._checks import require_choice, require_dtype, require_type
from kern.torch._evaluation import models_entering_eval
from kern.torch._fused_table import FusedTables
from kern.torch._handles import new_handle
from kern.torch._library import is_exporting, is_traced
from kern.torch._lookup import check_batch
from kern.torch._parameters import SparseTables
from kern.torch._tables import FloatTables
from kern.torch._training import Receipt, eager_lookup

FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# The kernel's limit on a gradient depends on the batch, but exceeds this for any batch that fits in memory.
_SURELY_ACCEPTED = 2.0**20

_requires_grad = operator.attrgetter("requires_grad")


class EmbeddingBags(FloatTables):
    """Looks up bags of rows in many tables at once. `weights[t]` is table t, and starts as N(0, 1).

    With an `optimizer` the tables are fused, and kern updates their rows in place: in FusedOptimizer.step()
    if one holds the module, and otherwise at the end of each backward pass. They are then neither parameters
    nor buffers. One parameter, `anchor`, stands for them: they are frozen if it needs no gradient, and in
    eval().

    Without one they are Parameters, which get sparse gradients.

    Args:
        tables: The (rows, dim) of each.
        feature_tables, pooling, bad_indices: As in kern.Bags.
        learning_rate: Of the optimizer. Set the attribute at any time, or schedule it with FusedOptimizer.
        cache: On a GPU, keeps fused tables in host memory, and this share of their rows on the device.
        cache_policy: Whether the cache evicts the least recently or the least frequently used row.
        host_state: Keeps the optimizer's state in host memory too, with cached tables. It is not cached, so
            each update reads and writes it across the bus.
        dtype: Of the tables: float32, float16 or bfloat16.
    """

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        *,
        feature_tables: Sequence[int] | None = None,
        pooling: Pooling = "sum",
        optimizer: Optimizer | None = None,
        learning_rate: float = 0.01,
        bad_indices: BadIndices = "fail",
        cache: float | None = None,
        cache_policy: CachePolicy = "lru",
        host_state: bool = False,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(tables, feature_tables, pooling, bad_indices)
        dtype = dtype or torch.get_default_dtype()
        require_dtype("dtype", dtype, FLOATS)
        if not isinstance(optimizer, Optimizer | None):
            raise TypeError(f"optimizer must be a kern.Optimizer or None, not {type(optimizer).__name__}")
        if not 0 <= learning_rate < math.inf:
            raise ValueError(f"learning_rate must be finite and not negative, not {learning_rate}")
        if cache is not None and not 0 < cache <= 1:
            raise ValueError(f"cache must be a share in (0, 1], not {cache}")
        if cache is not None and optimizer is None:
            raise ValueError("a cache needs an optimizer: torch.optim would write the tables behind it")
        require_choice("cache_policy", cache_policy, CachePolicy)
        require_type("host_state", host_state, bool)
        if cache is None and (host_state or cache_policy != "lru"):
            raise ValueError("cache_policy and host_state need a cache: give its share of the rows")
        self.optimizer, self.cache = optimizer, cache
        self.cache_policy, self.host_state = cache_policy, host_state
        self._group = {"lr": learning_rate}
        self._handle = new_handle(self)
        self._preparation = Preparation()
        self._allocate(dtype, _memory.resolve(device))
        self.reset_parameters()
        if optimizer:
            _guards.guard(self)

    def reset_parameters(self) -> None:
        """Draws new tables, and starts the optimizer afresh."""
        for table in self.weights:
            nn.init.normal_(table)
        self._reset_optimizer()

    def forward(
        self, indices: Tensor, offsets: Tensor | None = None, sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes the arrays of kern.Bags. Each sample gets a float32 row, with its features side by side."""
        check_batch(indices, offsets, sample_weights)
        if sample_weights is not None:
            sample_weights = sample_weights.float()
        if is_traced(indices):
            return self._forward_in_graph(indices, offsets, sample_weights)
        trained = self._trained() if torch.is_grad_enabled() and self._takes_gradients() else ()
        trains = any(map(_requires_grad, trained))
        if trains or (
            sample_weights is not None and sample_weights.requires_grad and torch.is_grad_enabled()
        ):
            return eager_lookup(self, indices, offsets, sample_weights, *trained)
        return self._forward(self._bags(indices, offsets, sample_weights), False, False)[0]

    def prefetch(self, indices: Tensor, offsets: Tensor | None = None) -> None:
        """Starts to bring a later batch's rows into the cache, on a stream of its own, and returns at once.

        The fetch follows the work that is on the current stream now, and overlaps what comes after. So
        prefetch the next batch just before this batch's forward. A forward that is given these very tensors,
        unmodified, then fetches nothing. Results never depend on it, and without a cache it does nothing.
        """
        if torch.compiler.is_compiling():
            torch.compiler.disable(self.prefetch)(indices, offsets)  # type: ignore[no-untyped-call]
            return
        check_batch(indices, offsets, None)
        if isinstance(self.weights, CachedTables):
            self.weights.prefetch(self._bags(indices, offsets, None))

    def cache_info(self) -> CacheInfo | None:
        """The cache's size and counters, or None if there is no cache on this device. It waits for the GPU.

        Moving or copying the module, or loading it with `assign=True`, makes a new cache.
        """
        return self.weights.describe() if isinstance(self.weights, CachedTables) else None

    def train(self, mode: bool = True) -> Self:
        """Fused tables never change in eval(), so eval() on them alone freezes them.

        Training a model with other parameters in eval() would leave the tables out, and is refused.
        """
        if self.optimizer and not mode:
            models = models_entering_eval(self)
            self._evaluated_models = tuple(map(ref, models))
            self._is_frozen_by_eval = bool(models) and _trains_only_fused_tables(models[0])
        self._anchor_reads.calls_left = 0
        return super().train(mode)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", optimizer={self.optimizer.kind!r}" if self.optimizer else "")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handle = new_handle(self)
        if self.optimizer:
            _guards.guard(self)

    def _forward_in_graph(
        self, indices: Tensor, offsets: Tensor | None, sample_weights: Tensor | None
    ) -> Tensor:
        leaves = [self.anchor] if self.optimizer else [table for table in self.weights]
        wanted = [leaf for leaf in leaves if leaf.requires_grad and torch.is_grad_enabled()]
        is_frozen = len(wanted) == 0 or not self._takes_gradients()
        is_compiled_here = torch.compiler.is_compiling() and not is_exporting()
        # Only a graph that runs beside its module can note that tables in eval() have missed a gradient.
        is_served = self.optimizer is not None and not self.training and not is_compiled_here
        trains = not (is_frozen or is_served or is_exporting())
        weighs = sample_weights is not None and sample_weights.requires_grad and torch.is_grad_enabled()
        has_backward = trains or (weighs and not is_exporting())

        # A fused module checks its anchor at each lookup, and must hear of one that checkpointing reruns.
        needs_module = self.optimizer is not None and is_compiled_here
        if not (has_backward or needs_module or isinstance(self.weights, CachedTables)):
            tables = [*self.weights.plain] if isinstance(self.weights, FusedTables) else leaves
            untrained = sample_weights if weighs else None if is_frozen or is_served else wanted[0]
            return self._read_in_graph(tables, None, indices, offsets, sample_weights, untrained)
        anchor = self.weights.link if isinstance(self.weights, SparseTables) else self.anchor
        dims = [self.tables[table][1] for table in self.feature_tables]
        bags = indices, offsets, sample_weights
        result: Tensor = torch.ops.kern.module_lookup(
            self._handle, anchor if trains else anchor.detach(), *bags, dims, self.pooling, trains
        )[0]
        return result

    # ---- What _training.py and _accumulator.py call ----

    def _trained(self) -> tuple[Tensor, ...]:
        return (self._parameters["anchor"],) if self.optimizer else self._rows()  # type: ignore[return-value]

    def _takes_gradients(self) -> bool:
        return self.training or not self._is_frozen_by_eval

    def _rows(self) -> tuple[Tensor, ...]:
        """The tables, if they have no cache."""
        return self.weights.plain if self.optimizer else self.weights.as_tuple()  # type: ignore[attr-defined, no-any-return]

    def _forward(self, bags: Bags[Tensor], trains: bool, has_backward: bool) -> tuple[Tensor, Receipt]:
        if self.optimizer:
            self._accumulator.before_lookup(trains)
            if trains and self.training:
                self._refuse_replicas()
            self._check_stamp(sparingly=True)
        if self.cache and isinstance(self.weights, CachedTables):
            result, ticket = self.weights.look_up(bags, has_backward)
            return result, (self.step, ticket, not self.training)
        return look_up(self._preparation.of(self._rows()), bags), (self.step, None, not self.training)

    def _refuse_replicas(self) -> None:
        _guards.refuse_replicas(self._own_anchor[0])
        self._require_own_anchor()

    def _sample_weight_gradient(self, batch: BatchGradient, receipt: Receipt, is_last_use: bool) -> Tensor:
        if receipt[0] != self.step:
            raise RuntimeError(
                "the gradient of sample_weights needs the rows of its lookup, but the tables have stepped "
                "since: add up the losses before one backward(), or accumulate under a FusedOptimizer"
            )
        if not isinstance(self.weights, CachedTables):
            return sample_weight_backward(self._preparation.of(self._rows()), batch.bags, batch.gradient)
        with self.weights.use(batch.ticket, batch.bags, is_last_use) as tables:
            return sample_weight_backward(tables, batch.bags, batch.gradient)

    def _update(self, batch: BatchGradient, done: Callable[[], None]) -> None:
        if self._spent_rate is not None:
            self._refuse_spent_rate()
        if self.cache and isinstance(self.weights, CachedTables):
            with self.weights.use(batch.ticket, batch.bags, True, self.momentum, self.variance) as tables:
                self._update_tables(tables, batch, done)
        else:
            tables = self._preparation.of(self._rows(), self.momentum, self.variance)  # type: ignore[arg-type]
            self._update_tables(tables, batch, done)

    def _update_tables(self, tables: NativeTables, batch: BatchGradient, done: Callable[[], None]) -> None:
        assert self.optimizer
        step = self.step + 1
        update = bound_update(tables, batch.bags, batch.gradient, self.learning_rate, self.optimizer, step)
        anchor = uncounted(self._own_anchor[0])
        # A replayed graph would move the anchor without this module's knowledge.
        stamp = self._stamp if is_capturing(anchor) else stamp_of(step)
        restamp = partial(anchor.add_, as_addend(stamp - self._stamp))  # a fill would hide an earlier write
        count_step = partial(self.__dict__.update, step=step, _stamp=stamp)
        # Python runs signal handlers between its own instructions, and these calls have none between them.
        # So a KeyboardInterrupt finds all of them done, or none.
        calls: tuple[Callable[[], object], ...] = update, restamp, count_step, done
        list(map(operator.call, calls))

    def _check_update(self, batch: BatchGradient) -> None:
        """Raises if _update() would, and changes no row."""
        self._refuse_spent_rate()
        if not self._largest_magnitude([batch]) < _SURELY_ACCEPTED:
            self._try_on_spare_tables(batch)

    def _largest_magnitude(self, batches: Sequence[BatchGradient]) -> float:
        """A bound on the gradients of the lookups' results, times their sample weights; NaN if any is."""
        return float(self._whole_norm([x for batch in batches for x in batch.extremes()], math.inf))

    def _try_on_spare_tables(self, batch: BatchGradient) -> None:
        """Raises if the kernel would refuse the gradient, by updating spare tables of one row each."""
        assert self.optimizer
        zeros = batch.gradient.new_zeros
        tables = []
        for _, dim in self.tables:
            state: dict[str, Any] = {k: zeros(v) for k, v in self.optimizer.state_shapes(1, dim).items()}
            tables.append(Table(zeros(1, dim), **state))
        bags = replace(batch.bags, indices=batch.bags.indices.clamp(max=0))
        bound_update(fields_of(tables), bags, batch.gradient, self.learning_rate, self.optimizer, 1)()
        synchronize(batch.gradient.device)

    def _whole_norm(self, parts: Sequence[Tensor], order: float) -> Tensor:
        """The norm of a whole, from the norms of its parts."""
        nothing = self.anchor.new_zeros((), dtype=torch.float32)
        norm: Tensor = torch.linalg.vector_norm(torch.stack([*parts] or [nothing]), order)
        return norm


def _trains_only_fused_tables(model: nn.Module) -> bool:
    anchors = {id(m.anchor) for m in model.modules() if isinstance(m, EmbeddingBags) and m.optimizer}
    return all(id(p) in anchors for p in model.parameters() if p.requires_grad)
