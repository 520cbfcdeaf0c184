"""EmbeddingBags whose tables are spread over the ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from kern._embedding import Bags, Optimizer
from kern._types import BadIndices, CachePolicy, Device, Pooling
from kern.torch._batches import BatchGradient
from kern.torch._embedding import EmbeddingBags
from kern.torch._guards import replicating_wrapper, watch_scalers
from kern.torch._lookup import Lookup
from kern.torch._passes import running_pass
from kern.torch._state import Report
from kern.torch.distributed._batch import check_indices, read_batch
from kern.torch.distributed._exchange import Exchange, Mode
from kern.torch.distributed._group import Group, require_same
from kern.torch.distributed._layout import Layout
from kern.torch.distributed._loading import keep_own_rows, layouts_by_key
from kern.torch.distributed._optimizer_state import watch_optimizers_of
from kern.torch.distributed._plan import Placement, complete_plan
from kern.torch.distributed._routes import Parts, Routes

_ROWS_PER_SEED = 4096
_SHARED_SETTINGS = "tables", "feature_tables", "pooling", "optimizer", "learning_rate", "bad_indices", "plan"


class ShardedEmbeddingBags(EmbeddingBags):
    """EmbeddingBags of which each rank holds a part: `weights[t]` is the rows `local_rows[t]` of table t.

    All ranks must construct it with the same arguments, and make each forward, backward, step and load
    together. Each gives its own batch, of any size, and gets that batch's rows. The tables' gradient is the
    mean over the ranks, as in DistributedDataParallel. Bad input on one rank raises on all.

    The state_dict has the keys and the shapes of the whole tables, as DTensors.

    Args:
        plan: For any of the tables, the rank in the group that holds all of it, or "rows" for a block of rows
            on each rank. The others are placed by their size. The attribute has them all.
        process_group: None is the default group.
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
        plan: Mapping[int, Placement] | None = None,
        process_group: dist.ProcessGroup | None = None,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._ranks = ranks = Group(process_group)
        with ranks.failing_together():
            whole = Lookup(tables, feature_tables, pooling, bad_indices)
            self.plan = complete_plan({} if plan is None else plan, whole.tables, ranks.size)
            self._layouts = [Layout(ranks, self.plan[t], rows) for t, (rows, _) in enumerate(whole.tables)]
            self.local_rows = tuple(layout.own for layout in self._layouts)
            super().__init__(
                [(len(rows), dim) for rows, (_, dim) in zip(self.local_rows, whole.tables, strict=True)],
                feature_tables=whole.feature_tables,
                pooling=pooling,
                optimizer=optimizer,
                learning_rate=learning_rate,
                bad_indices=bad_indices,
                cache=cache,
                cache_policy=cache_policy,
                host_state=host_state,
                device=device,
                dtype=dtype,
            )
            self.tables = whole.tables
            settings = {name: getattr(self, name) for name in _SHARED_SETTINGS} | {
                "dtype": self.weights[0].dtype
            }
        everyone = ranks.gather(settings)
        for name in settings:
            require_same(name, [theirs[name] for theirs in everyone])

        self._routes = Routes(self.plan, self.tables, self.feature_tables, ranks.size)
        # A rank that serves no feature looks up an empty batch, so that it takes part in the backward too.
        served = tuple(self.feature_tables[f] for f in self._routes.served[ranks.rank])
        self._served_tables = served * ranks.size or (0,)
        self.register_state_dict_post_hook(_show_whole_tables)  # type: ignore[no-untyped-call]
        if optimizer is None:
            ranks.prepare_meshes_of_one()
            watch_optimizers_of(self)
            watch_scalers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.optimizer is None:
            watch_optimizers_of(self)
            watch_scalers()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws new tables, and starts the optimizer afresh.

        If all ranks have seeded PyTorch alike, the tables depend on neither the plan nor the ranks.
        """
        for table, rows in zip(self.weights, self.local_rows, strict=True):
            seed = int(torch.randint(2**31, (), device="cpu"))
            if not table.is_meta:
                _draw_rows(table, rows, seed)
        self._reset_optimizer()

    def forward(
        self, indices: Tensor, offsets: Tensor | None = None, sample_weights: Tensor | None = None
    ) -> Tensor:
        """As EmbeddingBags.forward(), for this rank's batch."""
        if torch.compiler.is_compiling():  # the sizes of the messages depend on the data
            eager = torch.compiler.disable(self.forward)  # type: ignore[no-untyped-call]
            result: Tensor = eager(indices, offsets, sample_weights)
            return result

        device = self.anchor.device if self.optimizer else self.weights[0].device
        parts: Parts | Exception
        try:
            self._refuse_replicated_shards()
            super()._check_stamp(sparingly=True)
            batch = read_batch(
                indices, offsets, sample_weights, len(self.feature_tables), self.pooling, device
            )
            if self.bad_indices == "fail":
                check_indices(batch, self.feature_tables, [rows for rows, _ in self.tables])
            factors = batch.factors(self.pooling)
            parts = self._routes.split(batch, positions=factors is not None or self.pooling == "none")
        except Exception as error:
            parts = error

        exchange = Exchange(self._ranks, self._routes, parts, self._mode(sample_weights), device)
        rows = super().forward(
            *exchange.send_bags(), None if factors is None else exchange.send_factors(factors)
        )
        trains_parameters = self.optimizer is None and any(table.requires_grad for table in self.weights)
        if trains_parameters and rows.requires_grad and self._ranks.size > 1:
            rows.register_hook(_refuse_local_scaler)  # type: ignore[no-untyped-call]
        return (
            exchange.return_unpooled(rows, indices.numel())
            if self.pooling == "none"
            else exchange.return_pooled(rows)
        )

    def prefetch(self, indices: Tensor, offsets: Tensor | None = None) -> None:
        """Refused: a rank learns which of its rows a batch names only when the ranks exchange that batch."""
        raise NotImplementedError("sharded tables cannot prefetch: each forward fetches its own rows")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, plan={self.plan}"

    def _mode(self, sample_weights: object) -> Mode:
        return Mode(
            grad_enabled=torch.is_grad_enabled(),
            training=self.training,
            tables_require_grad=any(leaf.requires_grad for leaf in self._trained()),
            has_sample_weights=sample_weights is not None,
            sample_weights_require_grad=isinstance(sample_weights, Tensor) and sample_weights.requires_grad,
        )

    def _refuse_replicas(self) -> None:
        """Allows DistributedDataParallel, which rightly leaves fused shards alone."""
        self._require_own_anchor()

    def _check_stamp(self, sparingly: bool = False) -> None:
        """Skips the lookup's own check, which would raise on one rank alone. forward() has made it on all."""
        if not sparingly:
            super()._check_stamp()

    def _refuse_replicated_shards(self) -> None:
        """DDP takes Parameters of equal shapes for copies, and would silently mix the ranks' rows."""
        if self.optimizer is None and replicating_wrapper(self.weights[0]):
            raise ValueError(
                "without an optimizer the shards are Parameters, which DistributedDataParallel overwrites: "
                "wrap only the dense part of the model in it"
            )

    def _bags(self, indices: Tensor, offsets: Tensor | None, sample_weights: Tensor | None) -> Bags[Tensor]:
        """The bags that the ranks sent to this one. A mean is a sum here: the sample weights divide."""
        bags = super()._bags(indices, offsets, sample_weights)
        bags.feature_tables = self._served_tables
        bags.pooling = "none" if self.pooling == "none" else "sum"
        return bags

    def _whole_norm(self, parts: Sequence[Tensor], order: float) -> Tensor:
        one_each = [1] * self._ranks.size
        own = super()._whole_norm(parts, order).expand(self._ranks.size)
        return super()._whole_norm(self._ranks.all_to_all(own, one_each, one_each).unbind(), order)

    def _update(self, batch: BatchGradient, done: Callable[[], None]) -> None:
        """Checks on all ranks first: the kernel refuses a bad gradient only on the ranks that it reaches."""
        self._check_update(batch)
        super()._update(batch, done)

    def _try_on_spare_tables(self, batch: BatchGradient) -> None:
        with self._ranks.failing_together():
            super()._try_on_spare_tables(batch)

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        keep_own_rows(self._ranks, self._layouts, state_dict, prefix, copy=assign)
        super()._load(state_dict, prefix, assign, report)


def _refuse_local_scaler(_: Tensor) -> None:
    scaler = running_pass().scaler
    if scaler and type(scaler).unscale_ is torch.GradScaler.unscale_:
        raise RuntimeError(
            "a GradScaler sees an overflow only in this rank's shards, so the ranks' scales would part: use "
            "torch.distributed.fsdp.sharded_grad_scaler.ShardedGradScaler, or give the tables an optimizer"
        )


def _show_whole_tables(
    module: ShardedEmbeddingBags, state_dict: dict[str, Any], prefix: str, _: object
) -> None:
    for key, layout in layouts_by_key(module._layouts, prefix).items():
        if key in state_dict:
            state_dict[key] = layout.whole(state_dict[key])


def _draw_rows(table: Tensor, rows: range, seed: int) -> None:
    """Each block of the whole table has its own seed, so a rank draws only the blocks that it overlaps."""
    generator = torch.Generator(table.device)
    block = table.new_empty(_ROWS_PER_SEED, table.shape[1])
    for first in range(rows.start - rows.start % _ROWS_PER_SEED, rows.stop, _ROWS_PER_SEED):
        block.normal_(generator=generator.manual_seed(seed + first // _ROWS_PER_SEED))
        start, stop = max(first, rows.start), min(first + _ROWS_PER_SEED, rows.stop)
        table[start - rows.start : stop - rows.start] = block[start - first : stop - first]
