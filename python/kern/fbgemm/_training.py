"""Tables that a fused optimizer trains in the backward pass. docs/torchrec.md describes their options."""

from __future__ import annotations

import math
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from kern._cache import CacheInfo
from kern._embedding import Bags, bound_update, look_up, sample_weight_backward
from kern._tables import NativeTables
from kern.fbgemm._bad_ids import BadIds
from kern.fbgemm._training_batches import join_any, leave_out, write_blocks
from kern.fbgemm._training_buffers import FlatGroup, KernelViews, mapped_zeros
from kern.fbgemm._training_cache import SLOTS_IN_SET, RowCache, share_that_fits
from kern.fbgemm._training_guards import guard_parameter
from kern.fbgemm._training_inputs import watch_inputs
from kern.fbgemm._training_lookup import BatchedTables, Receipt
from kern.fbgemm._training_options import DEFAULT_MOMENTUM, OptimizerArgs, refuse, require_among
from kern.fbgemm._training_steps import Stepper
from kern.fbgemm._types import (
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    MultiPassPrefetchConfig,
    PoolingMode,
    RecordCacheMetrics,
    RESParams,
    SparseType,
    TBEStatsReporterConfig,
    WeightDecayMode,
)
from kern.fbgemm._watched import listen, watched
from kern.torch import _cached, _memory
from kern.torch._batches import BatchGradient
from kern.torch._checks import without_undershoot

_ANCHOR = "placeholder_autograd_tensor"

# The keys of get_optimizer_state(), by the states that kern's optimizer keeps.
_STATE_KEYS: dict[tuple[str, ...], tuple[str, ...]] = {
    (): (),
    ("variance",): ("sum",),
    ("momentum",): ("momentum_buffer",),
    ("momentum", "variance"): ("exp_avg", "exp_avg_sq"),
}


class SplitTableBatchedEmbeddingBagsCodegen(BatchedTables):
    """Takes the arguments of FBGEMM's class, and has its state_dict.

    The tables step once in each backward pass, on the summed gradient of all their lookups in it.
    """

    iter: Tensor  # the optimizer's steps so far; on the CPU, so that a step need not wait for a GPU
    bounds_check_warning: Tensor  # the bad ids that were skipped so far
    weights_uvm: Tensor
    _steps_of_state: int | None  # `iter` as the last step left it, or None if it has been set since
    _state_versions: list[int] | None  # of the optimizer's state, at the last step

    def __init__(
        self,
        embedding_specs: list[tuple[int, int, EmbeddingLocation, ComputeDevice]],
        feature_table_map: list[int] | None = None,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        cache_precision: SparseType | None = None,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        enforce_hbm: bool = False,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        record_cache_metrics: RecordCacheMetrics | None = None,
        gather_uvm_cache_stats: bool | None = False,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1.0e-8,
        momentum: float = DEFAULT_MOMENTUM,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        ensemble_mode: object = None,
        emainplace_mode: object = None,
        counter_based_regularization: object = None,
        cowclip_regularization: object = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        use_experimental_tbe: bool = False,
        prefetch_pipeline: bool = False,
        stats_reporter_config: TBEStatsReporterConfig | None = None,
        table_names: list[str] | None = None,
        optimizer_state_dtypes: dict[str, SparseType] | None = None,
        multipass_prefetch_config: MultiPassPrefetchConfig | None = None,
        global_weight_decay: object = None,
        uvm_host_mapped: bool = False,
        extra_optimizer_config: object = None,
        tbe_input_multiplexer_config: object = None,
        embedding_table_index_type: torch.dtype = torch.int64,
        embedding_table_offset_type: torch.dtype = torch.int64,
        embedding_shard_info: list[tuple[int, int, int, int]] | None = None,
        enable_raw_embedding_streaming: bool = False,
        res_params: RESParams | None = None,
        is_qr_tbe: bool = False,
        preallocated_host_buffers: dict[str, Tensor] | None = None,
    ) -> None:
        shapes = [(rows, dim) for rows, dim, _, _ in embedding_specs]
        super().__init__(shapes, feature_table_map, weights_precision, pooling_mode, output_dtype)
        locations = [EmbeddingLocation(location) for _, _, location, _ in embedding_specs]
        self._cached_tables = [
            t
            for t, location in enumerate(locations)
            if location == EmbeddingLocation.MANAGED_CACHING and shapes[t][0] > 0 and not enforce_hbm
        ]
        refuse(
            cache_precision=self._cached_tables and cache_precision not in (None, weights_precision),
            record_cache_metrics=any(record_cache_metrics or ()),
            gather_uvm_cache_stats=gather_uvm_cache_stats,
            max_norm=max_norm,
            ensemble_mode=ensemble_mode,
            emainplace_mode=emainplace_mode,
            counter_based_regularization=counter_based_regularization,
            cowclip_regularization=cowclip_regularization,
            stats_reporter_config=stats_reporter_config and stats_reporter_config.interval > 0,
            optimizer_state_dtypes=set((optimizer_state_dtypes or {}).values()) - {SparseType.FP32},
            global_weight_decay=global_weight_decay,
            extra_optimizer_config=extra_optimizer_config and any(vars(extra_optimizer_config).values()),
            tbe_input_multiplexer_config=tbe_input_multiplexer_config,
            enable_raw_embedding_streaming=enable_raw_embedding_streaming,
            preallocated_host_buffers=preallocated_host_buffers,
        )
        if self._cached_tables and cache_sets <= 0 and not cache_load_factor > 0:
            raise ValueError(f"cache_load_factor must be above 0, not {cache_load_factor}")
        self.embedding_specs, self.table_names = embedding_specs, table_names
        self.prefetch_pipeline, self.stochastic_rounding = prefetch_pipeline, stochastic_rounding
        self.cache_algorithm = CacheAlgorithm(cache_algorithm)
        cached_rows = max(sum(shapes[t][0] for t in self._cached_tables), 1)
        self._cache_share = cache_sets * SLOTS_IN_SET / cached_rows if cache_sets > 0 else cache_load_factor
        self._cache_reserved_memory = cache_reserved_memory

        self.optimizer = optimizer
        self.optimizer_args = OptimizerArgs(
            optimizer=optimizer,
            stochastic_rounding=stochastic_rounding,
            gradient_clipping=gradient_clipping,
            max_gradient=max_gradient,
            eps=eps,
            beta1=beta1,
            beta2=beta2,
            weight_decay=weight_decay,
            weight_decay_mode=weight_decay_mode,
            eta=eta,
            momentum=momentum,
        )
        self._optimizer = self.optimizer_args.for_kern()
        self.optimizer_args.warn_of_unused()
        self.set_learning_rate(learning_rate)
        self._bad_ids = BadIds(bounds_check_mode)
        self._bad_indices = self._bad_ids.handling
        self._updates = 0  # unlike `iter`, nothing but a step changes it

        self._state_names = tuple(self._optimizer.state_shapes(1, 1))
        self._groups = [FlatGroup("weights", shapes, locations, not enforce_hbm)]
        for number, name in enumerate(self._state_names, 1):
            states = [self._optimizer.state_shapes(*shape)[name] for shape in shapes]
            is_rowwise = len(states[0]) == 1
            places = [_state_location(each, is_rowwise, uvm_non_rowwise_momentum) for each in locations]
            self._groups.append(FlatGroup(f"momentum{number}", states, places, not enforce_hbm))
        self._flat_names = [name for group in self._groups for name, size in group.sizes.items() if size]
        self._state_flat_names = [name for name in self._flat_names if name.startswith("momentum")]
        self._start_afresh()
        self._allocate(_compute_device(embedding_specs, device))
        watch_inputs(self)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
        total_unique_indices: int | None = None,
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        """`total_unique_indices` and the `hash_zch` arguments serve only options that are refused."""
        sizes = batch_size_per_feature_per_rank
        anchor: Any = self._parameters[_ANCHOR]
        if (flat := self._parameters.get("weights_host")) is not None and not flat.requires_grad:
            anchor = anchor.detach()  # the user has frozen the tables
        result = self._forward(anchor, indices, offsets, per_sample_weights, feature_requires_grad, sizes)
        if vbe_output is None and vbe_output_offsets is None:
            return result
        if sizes is None or vbe_output is None or vbe_output_offsets is None:
            raise ValueError("vbe_output, vbe_output_offsets and batch_size_per_feature_per_rank go together")
        by_rank = zip(*sizes, strict=True)
        blocks = [n * dim for of_rank in by_rank for n, dim in zip(of_rank, self._feature_dims, strict=True)]
        return write_blocks(result, blocks, vbe_output, vbe_output_offsets)

    # ---- The tables and the optimizer ----

    def split_embedding_weights(self) -> list[Tensor]:
        """A view of each table. That of a cached table empties the cache whenever it is read or written."""
        return self._groups[0].split(self)

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """For each table, views of its `momentum1` and `momentum2`, as far as it has them. SGD gives []."""
        return [list(states) for states in zip(*(g.split(self) for g in self._groups[1:]), strict=True)]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        """split_optimizer_states() under the names that torch.optim uses."""
        keys = _STATE_KEYS[self._state_names]
        return [dict(zip(keys, states, strict=True)) for states in self.split_optimizer_states()]

    def follow(self, holders: Sequence[nn.Module]) -> None:
        super().follow(holders)
        for holder in dict.fromkeys(holders):
            guard_parameter(holder.get_parameter("weight"), self.optimizer_args.gradient_clipping)

    def get_learning_rate(self) -> float:
        return self._learning_rate

    def set_learning_rate(self, lr: float) -> None:
        lr = without_undershoot(lr)
        if not 0 <= lr < math.inf:
            raise ValueError(f"the learning rate must be finite and not negative, not {lr}")
        # TorchRec calls this twice in every step, and nn.Module's __setattr__() is slow.
        self.__dict__["_learning_rate"] = float(lr)

    _learning_rate: float

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        """Sets any of "lr", "eps", "beta1", "beta2" and "weight_decay"; or none, if one is refused."""
        settings: dict[str, Any] = {name: value for name, value in params_dict.items() if name != "lr"}
        refuse(**{name: name not in ("eps", "beta1", "beta2", "weight_decay") for name in settings})
        arguments = replace(self.optimizer_args, **settings)
        optimizer = arguments.for_kern()
        self.set_learning_rate(params_dict.get("lr", self._learning_rate))
        self.optimizer_args, self._optimizer = arguments, optimizer

    def set_optimizer_step(self, step: int) -> None:
        """Sets the number of steps so far. The Adams and the LAMBs need it once their state was loaded."""
        if step < 0:
            raise ValueError(f"step must not be negative, not {step}")
        self.iter.fill_(step)
        self._steps_of_state = None

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """Zeroes rows that new ids take over, and their state under every optimizer.

        Table logical_table_ids[i] loses the rows in segment buffer_ids[i] of `pruned_indices`. That number
        counts tables, as TorchRec means it, also where features share one.
        """
        if not pruned_indices.numel():
            return
        self._settle()
        ends, groups = pruned_indices_offsets.tolist(), self._current_views().groups
        for table, segment in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=True):
            rows = pruned_indices[ends[segment] : ends[segment + 1]].to(self.current_device, torch.int64)
            for group in groups:
                group[table].index_fill_(0, rows, 0)

    # ---- The cache ----

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: object = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
    ) -> None:
        """Brings a later batch's rows into the cache, on the current stream. Results never depend on it.

        The cache orders the forward's stream after this one by itself.
        """
        if not self._cached_tables:
            return
        if torch.compiler.is_compiling():
            arguments = indices, offsets, None, batch_size_per_feature_per_rank
            torch.compiler.disable(self.prefetch)(*arguments)  # type: ignore[no-untyped-call]
            return
        self._current_views()
        if self._cache:
            sizes = batch_size_per_feature_per_rank and self._flat_sizes(batch_size_per_feature_per_rank)
            self._cache.prefetch(self._bags(indices, offsets, None, sizes or None))

    def flush(self) -> None:
        """Empties the cache into the tables, and reports bad ids."""
        self._settle()
        self._bad_ids.report(self.bounds_check_warning)

    def reset_cache_states(self) -> None:
        """Empties the cache. It keeps the cache's updates, unless an extension has written the tables."""
        if self._cache:
            self._cache.reset()

    def cache_info(self) -> CacheInfo | None:
        """kern's counters of the cache, or None without one. It waits for the GPU."""
        return self._cache.describe() if self._cache else None

    def _settle(self, may_write: bool = True) -> None:
        """Empties the cache into the tables. A read needs that too: only the cache has the latest updates."""
        if self._cache:
            with self._lock:
                self._cache.settle()

    # ---- Memory ----

    def _start_afresh(self) -> None:
        """Makes the members that a copy of the module must not share."""
        self._cache: RowCache | None = None
        self._stepper = Stepper(self._step)
        self._lock = threading.RLock()  # threads may run passes at once, and kernels release the GIL

    def _allocate(self, device: torch.device) -> None:
        self.current_device = device
        self.register_parameter(_ANCHOR, nn.Parameter(torch.zeros(0, dtype=torch.float32, device=device)))
        self._describe_layout(device)
        for group in self._groups:
            dtype = self.weights_precision.as_dtype() if group.prefix == "weights" else torch.float32
            group.allocate(self, dtype, device, self._feature_tables)
        rows = [self._shapes[table][0] for table in self._feature_tables]
        self.register_buffer("rows_per_table", torch.tensor(rows, device=device))
        self.register_buffer("bounds_check_warning", torch.zeros(1, dtype=torch.int64, device=device))
        self.register_buffer("table_wise_cache_miss", torch.zeros(0, dtype=torch.int64, device=device))
        self.register_buffer("lxu_cache_weights", torch.zeros(0, 0, device=device))
        self.register_buffer("iter", torch.zeros(1, dtype=torch.int64, device="cpu"), self._corrects_bias())
        self._steps_of_state, self._state_versions = 0, self._versions_of_state()
        self._bind()

    def _has_cache(self) -> bool:
        return bool(self._cached_tables) and _cached.can_cache(self.weights_uvm.device)

    def _watch_cached_tables(self) -> None:
        if self._has_cache():
            self.weights_uvm = watched(self.weights_uvm)

    def _corrects_bias(self) -> bool:
        return len(self._state_names) == 2

    def _flats(self) -> list[Any]:
        return [self._buffers[n] if n in self._buffers else self._parameters[n] for n in self._flat_names]

    def _current_views(self) -> KernelViews:
        views = self._views
        return views if views and views.are_of(self._flats()) else self._bind()

    @torch.inference_mode(False)
    def _bind(self) -> KernelViews:
        """Points the kernels, and a new cache, at the buffers that the module has now."""
        self._cache = None
        self._watch_cached_tables()
        self._views = views = KernelViews(self._flats(), [group.split(self) for group in self._groups])
        if self._has_cache():
            listen(self.weights_uvm, self._settle)
            tables = views.groups[0]
            most = share_that_fits([tables[t] for t in self._cached_tables], self._cache_reserved_memory)
            uncached = set(range(len(tables))) - set(self._cached_tables)
            policy: Any = self.cache_algorithm.name.lower()
            self._cache = RowCache(tables, uncached, self.weights_uvm, min(self._cache_share, most), policy)
        return views

    def _mapped_names(self) -> list[str]:
        return [g.uvm_name for g in self._groups if g.is_mapped(g.uvm_name, self.current_device)]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The constructor's arguments fix the types and the device. Only a module on `meta` can move."""
        for dtype in self.weights_precision.as_dtype(), torch.float32:
            probe = fn(torch.empty(0, dtype=dtype, device=self.current_device))
            if probe.dtype != dtype:
                raise NotImplementedError("fused tables cannot change their type: set weights_precision")
        if probe.device == self.current_device:
            self._settle()
            kept = {name: self._buffers[name] for name in ("iter", "feature_dims", *self._mapped_names())}
            self._buffers.update(dict.fromkeys(kept))
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            self._buffers.update(kept)
        elif self.current_device.type == "meta":
            self._allocate(_compute_device(self.embedding_specs, probe.device))
        else:
            raise NotImplementedError(
                f"fused tables cannot move from {self.current_device} to {probe.device}: build them there, "
                "and load their state"
            )
        return self

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.flush()
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        self.reset_cache_states()
        super()._load_from_state_dict(state_dict, prefix, *others)
        if prefix + "iter" in state_dict:
            self._steps_of_state = None
        # `assign=True` adopts the checkpoint's tensors.
        self.current_device = getattr(self, _ANCHOR).device
        self._watch_cached_tables()

    def __getstate__(self) -> dict[str, Any]:
        """Host tables are stored from the host, since the GPU may have no room for a copy."""
        self._settle()
        state = super().__getstate__()
        state["_was_state_written"] = self._state_versions != self._versions_of_state()
        state["_buffers"] = state["_buffers"] | {n: getattr(self, n).cpu() for n in self._mapped_names()}
        return {name: value for name, value in state.items() if name not in ("_cache", "_stepper", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start_afresh()
        self.current_device = getattr(self, _ANCHOR).device
        for name in self._mapped_names():
            stored = getattr(self, name)
            setattr(self, name, mapped_zeros(stored.shape, stored.dtype, self.current_device).copy_(stored))
        self._watch_cached_tables()
        # The copies of the buffers have versions of their own.
        self._state_versions = [] if vars(self).pop("_was_state_written") else self._versions_of_state()

    # ---- What _training_lookup.py and _training_steps.py call ----

    def _anchor_and_flats(self) -> tuple[Tensor, list[Tensor]]:
        flats = [getattr(self, name) for name, size in self._groups[0].sizes.items() if size]
        return getattr(self, _ANCHOR), flats

    def _look_up(self, anchor: Tensor, bags: Bags[Tensor], trains: bool) -> tuple[Tensor, Receipt]:
        self._stepper.before_lookup(anchor, trains)
        rows = self._current_views().groups[0]
        cache, ticket, skipped = self._cache, None, None
        if cache:
            ticket = cache.begin_lookup(bags, trains)
        if bags.bad_indices == "skip":
            skipped = bags.skipped = bags.indices.new_empty(1, dtype=torch.int64)
        result = look_up(cache.tables() if cache else self._preparation.of(rows), bags, self._result_dtype)
        if cache and not trains:
            cache.release(ticket, bags.indices)
        if skipped is not None:
            self._bad_ids.count(skipped, self._buffers["bounds_check_warning"])  # type: ignore[arg-type]
        return result, Receipt(self._updates, ticket, self._frozen_tables())

    def _tables_for(self, batch: BatchGradient) -> NativeTables:
        rows, *states = self._current_views().groups
        by_name = dict(zip(self._state_names, states, strict=True))
        momenta, variances = by_name.get("momentum", ()), by_name.get("variance", ())
        if not self._cache:
            return self._preparation.of(rows, momenta, variances)
        self._cache.begin_backward(batch.ticket if batch.matches_ticket else None, batch.bags)
        return self._cache.tables(momenta, variances)

    def _backward(
        self, anchor: Tensor, batch: BatchGradient, receipt: Receipt, trains: bool, wants_weights: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        of_weights = self._sample_weight_gradient(batch, receipt.updates) if wants_weights else None
        if not trains:
            return None, of_weights
        if frozen := self._frozen_tables() | receipt.frozen_tables:
            if len(frozen) == len(self._shapes):
                return torch.empty_like(anchor), of_weights
            leave_out(batch, frozen)
        if batch.borrowed_version is None:
            batch.copy_bags()
            batch.set_gradient(batch.gradient.clone())
        self._stepper.offer(batch, self._parameters[_ANCHOR])  # type: ignore[arg-type]
        return torch.empty_like(anchor), of_weights

    def _sample_weight_gradient(self, batch: BatchGradient, updates_then: int) -> Tensor:
        if 0 <= updates_then < self._updates:
            # This is no error, since TorchRec's semi-synchronous pipeline does it on purpose.
            warnings.warn(
                "the gradient of per_sample_weights comes from rows that have stepped since their lookup: "
                "add up the losses before one backward() to get the exact one",
                RuntimeWarning,
                stacklevel=2,
            )
        bound = self._optimizer.max_gradient
        gradient = batch.gradient if bound == math.inf else batch.gradient.clamp(-bound, bound)
        return sample_weight_backward(self._tables_for(batch), batch.bags, gradient)

    def _step(self, batches: list[BatchGradient]) -> None:
        batch = join_any(batches, self.dims)
        with self._lock:
            counter: Any = self._buffers["iter"]
            step = counter.item() + 1
            counts: dict[str, object] = {"_updates": self._updates + 1}
            if self._corrects_bias():
                versions = self._versions_of_state()
                self._require_step_count(step - 1, versions)
                counts |= {"_steps_of_state": step, "_state_versions": versions}
            tables = self._tables_for(batch)
            calls: tuple[Callable[[], object], ...] = (
                bound_update(tables, batch.bags, batch.gradient, self._learning_rate, self._optimizer, step),
                partial(counter.data.fill_, step),
                partial(self.__dict__.update, counts),
            )
            try:
                # No Python code runs between these calls, so a KeyboardInterrupt finds all done, or none.
                list(map(operator.call, calls))
            finally:
                for each in batches if self._cache else ():
                    self._cache.release(each.ticket, batch.bags.indices)  # type: ignore[union-attr]

    def _versions_of_state(self) -> list[int] | None:
        """The versions of the optimizer's buffers. A step leaves them alone, so a change shows a load."""
        return _cached._versions([self._buffers[name] for name in self._state_flat_names])  # type: ignore[misc]

    def _require_step_count(self, steps: int, versions: list[int] | None) -> None:
        """Refuses state that was loaded without its count of steps, which TorchRec's checkpoints lack.

        A further key in get_optimizer_state() would make each library refuse the other's checkpoints.
        """
        if steps != self._steps_of_state:
            return
        variances = (getattr(self, name) for name in self._groups[2].sizes)
        if versions != self._state_versions or (steps == 0 and any(flat.any() for flat in variances)):
            raise RuntimeError(
                f"the state of {self.optimizer.name} was loaded without its count of steps, which TorchRec's "
                "checkpoints lack: call the optimizer's set_optimizer_step() with the number of steps so far"
            )


def _state_location(table: EmbeddingLocation, is_rowwise: bool, all_on_host: bool) -> EmbeddingLocation:
    if table == EmbeddingLocation.HOST:
        return table
    stays_on_device = is_rowwise or (table == EmbeddingLocation.DEVICE and not all_on_host)
    return EmbeddingLocation.DEVICE if stays_on_device else EmbeddingLocation.MANAGED


def _compute_device(specs: Sequence[tuple[Any, ...]], device: Any) -> torch.device:
    """The device that the tables' locations ask for, which must agree with `device`."""
    for _, _, location, compute in specs:
        require_among("ComputeDevice", compute, (ComputeDevice.CPU, ComputeDevice.CUDA))
        refuse(MTIA=location == EmbeddingLocation.MTIA)
    on_host = {location == EmbeddingLocation.HOST for _, _, location, _ in specs}
    if len(on_host) > 1:
        raise ValueError("EmbeddingLocation.HOST is for the CPU, and cannot be mixed with a GPU's locations")
    wanted = "cpu" if True in on_host else "cuda"
    found = _memory.resolve(wanted if device is None else device)
    if not (found.type in (wanted, "meta") or (wanted == "cuda" and _cached.can_cache(found))):
        raise ValueError(
            f"tables at {EmbeddingLocation(specs[0][2]).name} need a {wanted} device, not {found}"
        )
    return found
