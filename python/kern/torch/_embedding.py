"""Embedding tables that are trained."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kern._cache import CacheInfo, Ticket
from kern._embedding import (
    Bags,
    Optimizer,
    Table,
    embedding_backward,
    embedding_forward,
    embedding_update,
    sample_weight_backward,
)
from kern._types import BadIndices, CachePolicy, Device, Pooling
from kern.torch import _memory
from kern.torch._cached import CachedTables, for_kernels
from kern.torch._checks import require_choice, require_dtype, require_type
from kern.torch._handles import new_handle
from kern.torch._library import is_exporting, is_traced
from kern.torch._lookup import check_batch
from kern.torch._tables import FloatTables
from kern.torch._training import EagerLookup

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class EmbeddingBags(FloatTables):
    """Looks up bags of rows in many tables at once. `weights[t]` is table t, and starts as N(0, 1).

    With an `optimizer` the tables are fused: in training mode, each backward updates their rows in place.
    They are then neither parameters nor buffers, so torch.optim and DistributedDataParallel leave them alone.
    One parameter, `anchor`, stands for them: they are frozen if it needs no gradient.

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
        self._allocate(dtype, _memory.resolve(device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new tables, and starts the optimizer afresh."""
        for table in self.weights:
            nn.init.normal_(table)
        for state in (self.anchor, *self.momentum, *self.variance):
            nn.init.zeros_(state)
        self.step = 0

    def forward(
        self, indices: Tensor, offsets: Tensor | None = None, sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes the arrays of kern.Bags. Each sample gets a float32 row, with its features side by side."""
        check_batch(indices, offsets, sample_weights)
        if sample_weights is not None:
            sample_weights = sample_weights.float()
        records = torch.is_grad_enabled() and not is_exporting()
        trained = self._trained() if records and (self.training or self.optimizer is None) else []
        trains = any([leaf.requires_grad for leaf in trained])
        has_backward = trains or (records and sample_weights is not None and sample_weights.requires_grad)

        result: Tensor
        if not is_traced(indices):
            if not has_backward:
                return self._forward(self._bags(indices, offsets, sample_weights), has_backward=False)[0]
            result = EagerLookup.apply(self, indices, offsets, sample_weights, *trained)  # type: ignore[no-untyped-call]
        elif has_backward or isinstance(self.weights, CachedTables):
            anchor = self.anchor.to(indices.device) if trains else self.anchor.detach()
            dims = [self.tables[table][1] for table in self.feature_tables]
            result, _ = torch.ops.kern.module_lookup(
                self._handle, anchor, indices, offsets, sample_weights, dims, self.pooling
            )
        else:
            result = self._read(list(self.weights), None, indices, offsets, sample_weights)
        return result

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

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", optimizer={self.optimizer.kind!r}" if self.optimizer else "")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handle = new_handle(self)

    # ---- What _training.py calls ----

    def _trained(self) -> list[Tensor]:
        return [self.anchor] if self.optimizer else list(self.weights)

    def _forward(self, bags: Bags[Tensor], has_backward: bool) -> tuple[Tensor, Ticket | None]:
        """Gives the result, and a ticket that holds the batch's rows in the cache for _backward()."""
        if isinstance(self.weights, CachedTables):
            return self.weights.look_up(bags, has_backward)
        return embedding_forward(list(self.weights), bags), None

    def _backward(
        self,
        bags: Bags[Tensor],
        ticket: Ticket | None,
        gradient: Tensor,
        wants_weights: bool,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """The gradient of the sample weights, and then those of _trained(), where they are wanted."""
        if isinstance(self.weights, CachedTables):
            with self.weights.last_use(ticket, bags) as tables:
                return self._differentiate(tables, bags, gradient, wants_weights, wanted)
        return self._differentiate([Table(t) for t in self.weights], bags, gradient, wants_weights, wanted)

    def _differentiate(
        self,
        tables: list[Table],
        bags: Bags[Tensor],
        gradient: Tensor,
        wants_weights: bool,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        if not any(wanted):
            of_weights = sample_weight_backward(tables, bags, gradient) if wants_weights else None
            return [of_weights, *(None for _ in wanted)]
        if self.optimizer is None:
            found = embedding_backward(tables, bags, gradient, sample_weight_gradient=wants_weights)
            ends = found.offsets.tolist()
            return [found.sample_weight_gradient] + [
                _sparse(table, found.rows[start:end], found.values[start:end]) if is_wanted else None
                for table, is_wanted, start, end in zip(self.weights, wanted, ends, ends[1:], strict=False)
            ]
        for table, momentum in zip(tables, for_kernels(self.momentum), strict=False):
            table.momentum = momentum
        for table, variance in zip(tables, for_kernels(self.variance), strict=False):
            table.variance = variance
        of_weights = embedding_update(
            tables,
            bags,
            gradient,
            self.learning_rate,
            self.optimizer,
            step=self.step + 1,
            sample_weight_gradient=wants_weights,
        )
        self.step += 1
        return [of_weights, torch.zeros_like(self.anchor)]


def _sparse(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    dim = table.shape[1]
    if values.shape[1] != dim or values.dtype != table.dtype:
        # contiguous() would keep a lone row's stride, which PyTorch's sparse kernels take for its width.
        values = table.new_empty((len(rows), dim)).copy_(values[:, :dim])
    return torch.sparse_coo_tensor(rows[None], values, table.shape, is_coalesced=True, check_invariants=False)
