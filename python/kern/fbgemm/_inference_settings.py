"""The arguments of an inference module: their checks, and the text in which a graph keeps them."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from kern._types import CachePolicy, Pooling

from ._inference_rows import FLOAT_TYPES, unpadded_row_size_in_bytes
from ._types import (
    DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
    BoundsCheckMode,
    CacheAlgorithm,
    EmbeddingLocation,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
)

# A table's name, rows, dim, type and location.
Spec: TypeAlias = tuple[str, int, int, SparseType, EmbeddingLocation]

_POOLINGS: dict[PoolingMode, Pooling] = {
    PoolingMode.SUM: "sum",
    PoolingMode.MEAN: "mean",
    PoolingMode.NONE: "none",
}
_POLICIES: dict[CacheAlgorithm, CachePolicy] = {CacheAlgorithm.LRU: "lru", CacheAlgorithm.LFU: "lfu"}


class Settings(NamedTuple):
    """What never changes in a module. Saved graphs hold these names, so a new field needs a default."""

    tables: list[tuple[str, int, int, str]]  # the name, rows, dim and SparseType's value of each
    feature_tables: list[int]
    pooling: Pooling
    bounds_check_mode: int
    output_type: str
    enforce_hbm: bool
    cache_policy: CachePolicy
    cache_share: float
    cache_slots: int  # in place of the share, unless 0

    @classmethod
    def of(
        cls,
        specs: Sequence[Spec],
        feature_tables: Sequence[int],
        *,
        pooling_mode: PoolingMode,
        bounds_check_mode: BoundsCheckMode,
        output_dtype: SparseType,
        enforce_hbm: bool,
        cache_algorithm: CacheAlgorithm,
        cache_load_factor: float,
        cache_slots: int,
    ) -> Self:
        is_cached = any(spec[4] == EmbeddingLocation.MANAGED_CACHING for spec in specs)
        if is_cached and not (cache_load_factor > 0 or cache_slots > 0):
            raise ValueError(f"cache_load_factor must be above 0, not {cache_load_factor}")
        return cls(
            tables=[(name, int(rows), int(dim), kind.value) for name, rows, dim, kind, _ in specs],
            feature_tables=[int(table) for table in feature_tables],
            pooling=_POOLINGS[pooling_mode],
            bounds_check_mode=int(bounds_check_mode),
            output_type=output_dtype.value,
            enforce_hbm=bool(enforce_hbm),
            cache_policy=_POLICIES[CacheAlgorithm(cache_algorithm.value)],
            cache_share=min(float(cache_load_factor), 1.0),
            cache_slots=cache_slots,
        )

    def text(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))


class Place(NamedTuple):
    """Where a table lies. The offset and the stride are in bytes."""

    location: int
    memory: int  # 0 for weights_dev, 1 for weights_uvm, 2 for weights_host
    offset: int
    stride: int


@functools.lru_cache(maxsize=256)
def parse_settings(text: str) -> Settings:
    return Settings(**json.loads(text))


def parse_layout(text: str) -> list[Place]:
    return [Place(*numbers) for numbers in json.loads(text)]


def check_specs(specs: Sequence[Any], feature_tables: Sequence[int], pooling_mode: PoolingMode) -> None:
    if not specs or not feature_tables:
        raise ValueError("there must be at least one table and one feature")
    for spec in specs:
        if len(spec) != 5 or not isinstance(spec[3], SparseType):
            raise TypeError(f"a table must be (name, rows, dim, SparseType, EmbeddingLocation), not {spec!r}")
        name, rows, dim, kind, location = spec
        unpadded_row_size_in_bytes(dim, kind)  # refuses the types that kern lacks
        if operator.index(rows) < 0 or operator.index(dim) < 1:
            raise ValueError(f"{name!r} must have rows >= 0 and dim >= 1, not {rows} and {dim}")
        if dim * kind.bit_rate() % 8:
            raise ValueError(f"the {dim} values of a row of {name!r} do not fill whole bytes in {kind}")
        if location == EmbeddingLocation.MTIA:
            raise NotImplementedError("kern has no tables at EmbeddingLocation.MTIA")
    if any(table not in range(len(specs)) for table in feature_tables):
        raise ValueError(f"feature_table_map is {feature_tables}, but there are {len(specs)} tables")
    if pooling_mode == PoolingMode.NONE and len(dims := {spec[2] for spec in specs}) > 1:
        raise ValueError(f"with PoolingMode.NONE all tables must have one dim, not {sorted(dims)}")


def refuse_options(
    specs: Sequence[Spec],
    *,
    output_dtype: SparseType,
    record_cache_metrics: RecordCacheMetrics | None,
    gather_uvm_cache_stats: bool | None,
    fp8_exponent_bits: int | None,
    fp8_exponent_bias: int | None,
    scale_bias_size_in_bytes: int,
    reverse_qparam: bool,
) -> None:
    """Refuses what kern lacks, unless it concerns only types of table that the module does not have."""
    has_fp8 = any(spec[3] is SparseType.FP8 for spec in specs)
    has_headers = any(not spec[3].is_float() for spec in specs)
    if output_dtype.value not in FLOAT_TYPES:
        raise _lacks("output_dtype", output_dtype.name, "outputs are FP32, FP16 or BF16")
    if record_cache_metrics is not None and any(record_cache_metrics):
        raise _lacks("record_cache_metrics", record_cache_metrics, "cache_info() has the counters")
    if gather_uvm_cache_stats:
        raise _lacks("gather_uvm_cache_stats", True, "cache_info() has the counters")
    if has_fp8 and fp8_exponent_bits not in (None, 4):
        raise _lacks("fp8_exponent_bits", fp8_exponent_bits, "FP8 rows have 4")
    if has_fp8 and fp8_exponent_bias not in (None, 7):
        raise _lacks("fp8_exponent_bias", fp8_exponent_bias, "FP8 rows have 7")
    if has_headers and scale_bias_size_in_bytes != DEFAULT_SCALE_BIAS_SIZE_IN_BYTES:
        raise _lacks("scale_bias_size_in_bytes", scale_bias_size_in_bytes, "the scale and bias are f16")
    if has_headers and reverse_qparam:
        raise _lacks("reverse_qparam", True, "the scale and bias come first")


def check_layout(settings: str, layout: str) -> None:
    for (name, _, _, kind), place in zip(parse_settings(settings).tables, parse_layout(layout), strict=True):
        size = FLOAT_TYPES[kind].itemsize if kind in FLOAT_TYPES else 1
        if place.offset % size or place.stride % size:
            raise NotImplementedError(
                f"row_alignment and cacheline_alignment must leave the rows of {name!r} on multiples of "
                f"{size} bytes"
            )


def _lacks(name: str, value: object, instead: str) -> NotImplementedError:
    return NotImplementedError(f"kern has no {name}={value}: {instead}")
