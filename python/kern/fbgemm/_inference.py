"""FBGEMM's module of quantized tables for inference, over kern's lookups.

TorchScript compiles the exported methods and all that they call. So those work on lists of integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern._cache import CacheInfo
from kern.torch._library import is_traced

from ._inference_lookup import PreparedTables, prepared_tables
from ._inference_settings import Settings, Spec, check_layout, check_specs, refuse_options
from ._inference_storage import StoredTables, form_of
from ._types import (
    DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
    BoundsCheckMode,
    CacheAlgorithm,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
)

# FBGEMM's kernels read the tables' shapes from these buffers. kern keeps them for its state_dict.
_SHAPE_BUFFERS = "D_offsets", "rows_per_table", "weights_tys"

# What FBGEMM saves of a cache. kern's cache starts empty.
_CACHE_STATE = (
    *("cache_hash_size_cumsum", "cache_index_table_map", "cache_miss_counter", "lxu_cache_miss_timestamp"),
    *("lxu_cache_state", "lxu_state"),
)


class IntNBitTableBatchedEmbeddingBagsCodegen(StoredTables):
    """Looks up bags in many tables, each of 8, 4 or 2 bits, FP8, f16, bf16 or f32. See docs/torchrec.md.

    The arguments are FBGEMM's. These change no result, so kern has no use for them: pruning_hash_load_factor,
    use_array_for_index_remapping, cache_reserved_memory and uvm_host_mapped.
    """

    if TYPE_CHECKING:  # TorchScript would try to read these annotations
        bounds_check_warning: Tensor
        index_remapping_hash_table: Tensor

    def __init__(
        self,
        embedding_specs: list[Spec],
        feature_table_map: list[int] | None = None,
        index_remapping: Sequence[Tensor | None] | None = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        weight_lists: list[tuple[Tensor, Tensor | None]] | None = None,
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
        output_dtype: SparseType = SparseType.FP16,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        enforce_hbm: bool = False,
        record_cache_metrics: RecordCacheMetrics | None = None,
        gather_uvm_cache_stats: bool | None = False,
        row_alignment: int | None = None,
        fp8_exponent_bits: int | None = None,
        fp8_exponent_bias: int | None = None,
        cache_assoc: int = 32,
        scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
        cacheline_alignment: bool = True,
        uvm_host_mapped: bool = False,
        reverse_qparam: bool = False,
        feature_names_per_table: list[list[str]] | None = None,
        indices_dtype: torch.dtype = torch.int32,
    ) -> None:
        every_table = range(len(embedding_specs))
        features = list(every_table if feature_table_map is None else feature_table_map)
        check_specs(embedding_specs, features, pooling_mode)
        refuse_options(
            embedding_specs,
            output_dtype=output_dtype,
            record_cache_metrics=record_cache_metrics,
            gather_uvm_cache_stats=gather_uvm_cache_stats,
            fp8_exponent_bits=fp8_exponent_bits,
            fp8_exponent_bias=fp8_exponent_bias,
            scale_bias_size_in_bytes=scale_bias_size_in_bytes,
            reverse_qparam=reverse_qparam,
        )
        if indices_dtype not in (torch.int32, torch.int64):
            raise ValueError(f"indices_dtype must be torch.int32 or torch.int64, not {indices_dtype}")
        super().__init__(embedding_specs, device, row_alignment, cacheline_alignment, enforce_hbm)
        self.feature_table_map = features
        self.pooling_mode = PoolingMode(pooling_mode)
        self.bounds_check_mode_int = int(bounds_check_mode.value)
        self.output_dtype = output_dtype.as_int()
        self.indices_dtype = indices_dtype
        self.scale_bias_size_in_bytes = scale_bias_size_in_bytes
        self.feature_names_per_table = feature_names_per_table

        self._dims = [int(spec[2]) for spec in embedding_specs]
        self._type_numbers = [spec[3].as_int() for spec in embedding_specs]
        self.total_D = sum(self._dims[table] for table in self.feature_table_map)
        self._settings = Settings.of(
            self.embedding_specs,
            self.feature_table_map,
            pooling_mode=self.pooling_mode,
            bounds_check_mode=BoundsCheckMode(self.bounds_check_mode_int),
            output_dtype=output_dtype,
            enforce_hbm=enforce_hbm,
            cache_algorithm=cache_algorithm,
            cache_load_factor=cache_load_factor,
            cache_slots=max(cache_sets, 0) * cache_assoc,
        ).text()
        check_layout(self._settings, self._layout)

        self._register_buffers()
        if weight_lists:
            self.initialize_weights()
            self.assign_embedding_weights(weight_lists)
        if index_remapping:
            self.set_index_remappings(index_remapping)

    # ---- Lookups ----

    def forward(self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None) -> Tensor:
        """A row for each sample, with its features side by side. Unpooled, a row for each index."""
        return self._forward_impl(indices, offsets, per_sample_weights)

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """TorchRec's subclass calls this by name."""
        if not is_scripting():
            counter: Any = self._buffers["bounds_check_warning"]  # since Module.__getattr__() is slow
            if not (is_traced(indices) or counter.is_meta or _needs_gradient(per_sample_weights)):
                return self._prepared().look_up(indices, offsets, per_sample_weights, counter)
        result: Tensor = torch.ops.kern.inference_lookup(
            self._settings,
            self._layout,
            self.weights_dev,
            self.weights_uvm,
            self.weights_host,
            self.index_remappings_array,
            self.index_remappings_array_offsets,
            self.bounds_check_warning,
            indices,
            offsets,
            per_sample_weights,
        )
        return result

    def _prepared(self) -> PreparedTables:
        buffers: Any = self._buffers
        return prepared_tables(
            self._settings,
            self._layout,
            self.weights_dev,
            self.weights_uvm,
            self.weights_host,
            buffers["index_remappings_array"],
            buffers["index_remappings_array_offsets"],
            buffers["bounds_check_warning"],
        )

    def get_feature_num_per_table(self) -> list[int]:
        return [len(names) for names in self.feature_names_per_table or ()]

    # ---- The cache ----

    def prefetch(self, indices: Tensor, offsets: Tensor) -> None:
        """Brings a batch's rows into the cache, on the current stream."""
        if self.uvm_size > 0 and not self.bounds_check_warning.is_meta:
            self._prepared().prefetch(indices, offsets)

    def reset_cache_states(self) -> None:
        """Empties the cache. Only a write that _HostMemory in _inference_lookup.py misses needs this."""
        if self.uvm_size > 0 and self.weight_initialized and not self.bounds_check_warning.is_meta:
            self._prepared().forget_rows()

    def cache_info(self) -> CacheInfo | None:
        """The size and the counters of the cache, if there is one. It stands for FBGEMM's statistics."""
        return self._prepared().cache_info()

    # ---- Pruning ----

    def set_index_remappings(
        self,
        index_remapping: Sequence[Tensor | None],
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
    ) -> None:
        """Index i of table t then stands for row index_remapping[t][i], or for none if that is -1.

        A table whose entry is None is not pruned. kern keeps arrays where FBGEMM may keep a hash table.
        """
        if len(index_remapping) != len(self._rows):
            raise ValueError(f"there are {len(self._rows)} tables, but {len(index_remapping)} remappings")
        starts, unpruned_rows = [0], []
        parts = [torch.empty(0, dtype=self.indices_dtype, device=self.current_device)]
        for name, rows, remapping in zip(self.feature_names, self._rows, index_remapping, strict=True):
            if remapping is not None:
                _check_remapping(name, rows, remapping, self.indices_dtype)
                parts.append(remapping.to(self.current_device, self.indices_dtype))
            starts.append(starts[-1] + (0 if remapping is None else len(remapping)))
            unpruned_rows.append(rows if remapping is None else len(remapping))
        self.index_remappings_array = torch.cat(parts)
        with torch.inference_mode(False):  # so that a lookup can tell whether it was written
            self.index_remappings_array_offsets = torch.tensor(starts, device=self.current_device)
        self.original_rows_per_table = self._for_each_feature(unpruned_rows, torch.int64)

    def set_index_remappings_array(self, index_remapping: Sequence[Tensor | None]) -> None:
        self.set_index_remappings(index_remapping)

    # ---- Buffers ----

    @torch.jit.export
    def recompute_module_buffers(self) -> None:
        """Makes the buffers that are on the meta device anew, on `current_device`."""
        device = self.current_device
        if self.bounds_check_warning.is_meta:
            if device.type != "meta" and self.index_remappings_array.is_meta:
                if self.index_remappings_array.numel() > 0:
                    raise RuntimeError("the remappings have no values: call set_index_remappings() first")
                self.index_remappings_array = torch.empty_like(self.index_remappings_array, device=device)
                self.index_remappings_array_offsets = torch.empty(0, dtype=torch.int64, device=device)
                self.original_rows_per_table = torch.empty(0, dtype=torch.int64, device=device)
            self.bounds_check_warning = torch.zeros(1, dtype=torch.int64, device=device)
            self.index_remapping_hash_table = torch.empty_like(self.index_remapping_hash_table, device=device)
            self.index_remapping_hash_table_offsets = torch.empty(0, dtype=torch.int64, device=device)
            self.table_wise_cache_miss = torch.empty(0, dtype=torch.int64, device=device)
            self.lxu_cache_weights = torch.empty(0, 0, dtype=torch.uint8, device=device)
        self._compute_shape_buffers()

    def _compute_shape_buffers(self) -> None:
        starts = [0]
        for table in self.feature_table_map:
            starts.append(starts[-1] + self._dims[table])
        self.D_offsets = torch.tensor(starts, dtype=torch.int32, device=self.current_device)
        self.rows_per_table = self._for_each_feature(self._rows, torch.int64)
        self.weights_tys = self._for_each_feature(self._type_numbers, torch.uint8)

    def _for_each_feature(self, of_tables: list[int], dtype: torch.dtype) -> Tensor:
        values = [of_tables[table] for table in self.feature_table_map]
        return torch.tensor(values, dtype=dtype, device=self.current_device)

    def _register_buffers(self) -> None:
        """FBGEMM's buffers, in its order, so that a state_dict moves both ways. Most of them stay empty."""
        numbers, indices = torch.int64, self.indices_dtype
        for name, shape, dtype in (
            ("D_offsets", (0,), torch.int32),
            ("rows_per_table", (0,), numbers),
            ("bounds_check_warning", (1,), numbers),
            ("weights_tys", (0,), torch.uint8),
            ("index_remappings_array_offsets", (0,), numbers),
            ("index_remappings_array", (0,), indices),
            ("index_remapping_hash_table_offsets", (0,), numbers),
            ("index_remapping_hash_table", (0,), indices),
            ("original_rows_per_table", (0,), numbers),
            ("table_wise_cache_miss", (0,), numbers),
            ("lxu_cache_weights", (0, 0), torch.uint8),
        ):
            self.register_buffer(name, torch.zeros(shape, dtype=dtype, device=self.current_device))
        self._compute_shape_buffers()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Has the tables follow the buffers, whose integers only a move, or to_empty(), makes anew."""
        old: Tensor = self.bounds_check_warning
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        new: Tensor = self.bounds_check_warning
        self._follow(old, new)
        if new is not old:
            self._compute_shape_buffers()
        if old.is_meta:
            new.zero_()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Refuses the state of other tables, whose rows may well be as long as these."""
        *_, errors = others
        for name in _SHAPE_BUFFERS:
            own, saved = self.get_buffer(name), state_dict.get(prefix + name)
            if not isinstance(saved, Tensor) or saved.is_meta or own.is_meta:
                continue
            if saved.tolist() != own.tolist():
                errors.append(f"{prefix}{name} was saved as {saved.tolist()}, but is {own.tolist()} here")
                return
        for name in _CACHE_STATE:
            state_dict.pop(prefix + name, None)
        if isinstance(slots := state_dict.get(prefix + "lxu_cache_weights"), Tensor):
            state_dict[prefix + "lxu_cache_weights"] = slots.new_empty(0, 0)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        tables = [(name, rows, dim, str(kind)) for name, rows, dim, kind, _ in self.embedding_specs]
        return f"tables={tables}, features={len(self.feature_table_map)}, pooling={self.pooling_mode.name}"


def _needs_gradient(sample_weights: Tensor | None) -> bool:
    """Such a call goes through the operator, so that a backward warns of the missing gradient."""
    return sample_weights is not None and sample_weights.requires_grad and torch.is_grad_enabled()


def _check_remapping(name: str, rows: int, remapping: Tensor, dtype: torch.dtype) -> None:
    if remapping.ndim != 1 or remapping.is_floating_point() or len(remapping) == 0:
        raise ValueError(f"the remapping of {name!r} must be a vector of integers, not {form_of(remapping)}")
    last = min(rows - 1, torch.iinfo(dtype).max)
    if not remapping.is_meta and not -1 <= int(remapping.min()) <= int(remapping.max()) <= last:
        raise ValueError(f"the remapping of {name!r} must hold -1, or rows from 0 to {last}")
