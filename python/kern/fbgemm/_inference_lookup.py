"""The lookup of an inference module, and the operator by which graphs reach it.

A saved graph outlives its module, so the operator takes all that it needs as arguments. What it derives from
them, such as kern's checked tables and the cache, is kept for as long as the tensor of weights lives.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kern import _native
from kern._cache import Cache, CacheInfo
from kern._embedding import Bags, bag_fields, look_up
from kern._tables import NativeTables, Preparation, Table
from kern.torch import _cached, _memory
from kern.torch._lookup import check_batch

from ._bad_ids import BadIds
from ._inference_rows import FLOAT_TYPES, PACKED_FORMATS
from ._inference_settings import Place, Settings, parse_layout, parse_settings
from ._types import BoundsCheckMode, EmbeddingLocation
from ._watched import listen

_SAMPLES_OF_TABLE = 16


class PreparedTables:
    """A module's tables as kern takes them. They are views, so a write to the memories shows at once."""

    def __init__(
        self,
        stamp: object,
        settings: Settings,
        layout: list[Place],
        memories: list[Tensor],
        remaps: list[Tensor | None],
        device: torch.device,
    ) -> None:
        self.stamp, self._device, self._is_on_cpu = stamp, device, device.type == "cpu"
        self._features, self._pooling = tuple(settings.feature_tables), settings.pooling
        self._dtype = settings.output_type.replace("fp", "float").replace("bf", "bfloat")
        self._bad_ids = BadIds(BoundsCheckMode(settings.bounds_check_mode))
        self._host_memory: _HostMemory | None = None
        memories = [memory.detach() for memory in memories]  # aliases, which do not keep the originals alive
        _check_memories(settings, layout, memories)
        is_on_host = memories[1].numel() > 0 and memories[1].is_cpu and not settings.enforce_hbm
        if is_on_host and _cached.can_cache(device):
            self._host_memory = _HostMemory(memories[1], device, _sampled_bytes(settings, layout))
            memories[1] = self._host_memory.pinned
        tables = [
            _table(memories[place.memory], place, *table[1:])
            for table, place in zip(settings.tables, layout, strict=True)
        ]
        self._cache = self._host_memory and _new_cache(tables, settings, layout, device)
        self._tables: NativeTables = Preparation(
            tuple(table.format for table in tables),
            tuple(table.dim for table in tables),
            self._cache.of_each_table() if self._cache else (),
        ).of(tuple(table.rows for table in tables), remaps=tuple(remaps))

    def look_up(
        self, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None, counter: Tensor
    ) -> Tensor:
        """Adds the number of skipped ids to `counter`."""
        bags = self._bags(indices, offsets, sample_weights)
        if self._cache:
            self._notice_writes()
        if self._bad_ids.handling == "fail":
            return look_up(self._tables, bags, self._dtype)
        bags.skipped = skipped = torch.empty_like(counter)
        result = look_up(self._tables, bags, self._dtype)
        self._bad_ids.count(skipped, counter)
        return result

    def prefetch(self, indices: Tensor, offsets: Tensor) -> None:
        if self._cache:
            self._notice_writes()
            self._cache.warm(self._tables, self._bags(indices, offsets, None))

    def forget_rows(self) -> None:
        if self._cache and self._host_memory:
            self._cache.flush()  # only waits, since no row is ever updated in the cache
            self._host_memory.catch_up()
            self._cache.invalidate()

    def cache_info(self) -> CacheInfo | None:
        return self._cache.describe() if self._cache else None

    def _notice_writes(self) -> None:
        if self._host_memory and self._host_memory.was_written():
            self.forget_rows()

    def _bags(self, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None) -> Bags[Tensor]:
        device = self._device
        if sample_weights is not None or type(indices) is not Tensor or type(offsets) is not Tensor:
            check_batch(indices, offsets, sample_weights)
        if not (self._is_on_cpu and indices.is_cpu and offsets.is_cpu):
            indices, offsets = indices.to(device), offsets.to(device)
        if sample_weights is not None:
            if self._pooling == "none":
                raise NotImplementedError("PoolingMode.NONE takes no per_sample_weights, which FBGEMM drops")
            sample_weights = sample_weights.detach().to(device, torch.float32)
        return Bags(
            indices,
            offsets,
            sample_weights=sample_weights,
            feature_tables=self._features,
            pooling=self._pooling,
            bad_indices=self._bad_ids.handling,
        )


class _HostMemory:
    """The memory that a GPU reads on the host. That of a loaded graph is not pinned, and gets a copy.

    Three things show a write. The memory's version counts most. The module's views announce theirs, also
    those through `.data`. And the bytes at `samples` change when anything else, such as NumPy, rewrites a
    whole table.
    """

    def __init__(self, memory: Tensor, gpu: torch.device, samples: list[int]) -> None:
        if memory.is_inference():
            raise RuntimeError(
                "a cache cannot tell when these tables are written: load them outside torch.inference_mode()"
            )
        self._memory, self._gpu, self._samples = memory, gpu, np.array(samples, np.intp)
        self._bytes = np.from_dlpack(memory)
        self._stamp: object = self._current_stamp()
        listen(memory, self._before_access)
        with torch.inference_mode(False):
            self.pinned = _memory.pinned(memory, torch.uint8, gpu)

    def was_written(self) -> bool:
        return self._current_stamp() != self._stamp

    def catch_up(self) -> None:
        if self.pinned is not self._memory:
            self.pinned.copy_(self._memory)
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> object:
        return self._memory._version, self._bytes[self._samples].tobytes()

    def _before_access(self, may_write: bool) -> None:
        if may_write:
            self._stamp = None
            if self._gpu.type == "cuda":  # it may still be reading
                torch.cuda.synchronize(self._gpu)


def _sampled_bytes(settings: Settings, layout: list[Place]) -> list[int]:
    """Places along the diagonal of each table in host memory, which meets the headers and the values."""
    return [
        place.offset + rows * k // _SAMPLES_OF_TABLE * place.stride + place.stride * k // _SAMPLES_OF_TABLE
        for (_, rows, _, _), place in zip(settings.tables, layout, strict=True)
        if place.memory == 1 and rows > 0
        for k in range(_SAMPLES_OF_TABLE)
    ]


class _ReadCache(Cache):
    """A cache for lookups alone, which therefore holds no ticket between calls."""

    def of_each_table(self) -> tuple[object, ...]:
        return self._preparation._caches

    def warm(self, tables: NativeTables, bags: Bags[Tensor]) -> None:
        with self._lock:
            ticket = _native.cache_prefetch(tables, bag_fields(bags))
            _native.cache_release(self._handle, ticket, bags.indices)


def _new_cache(
    tables: Sequence[Table], settings: Settings, layout: list[Place], gpu: torch.device
) -> _ReadCache:
    """MANAGED tables go through the cache too, but only MANAGED_CACHING ones add to its size."""
    rows = [(table[1], place) for table, place in zip(settings.tables, layout, strict=True)]
    on_host = sum(count for count, place in rows if place.memory == 1)
    wanted = sum(count for count, place in rows if place.location == EmbeddingLocation.MANAGED_CACHING)
    slots = (settings.cache_slots or wanted * settings.cache_share) if wanted else 1
    uncached = [number for number, place in enumerate(layout) if place.memory != 1]
    return _ReadCache(tables, gpu, min(slots / on_host, 1.0), settings.cache_policy, uncached)  # type: ignore[arg-type]


def _check_memories(settings: Settings, layout: list[Place], memories: list[Tensor]) -> None:
    for (name, rows, _, _), place in zip(settings.tables, layout, strict=True):
        memory = memories[place.memory]
        if rows > 0 and (memory.is_meta or memory.numel() < place.offset + rows * place.stride):
            raise RuntimeError(f"the table {name!r} has no weights yet: call initialize_weights()")


def _table(memory: Tensor, place: Place, rows: int, dim: int, kind: str) -> Table:
    padded = memory.narrow(0, place.offset, rows * place.stride).view(rows, place.stride)
    if kind in FLOAT_TYPES:
        return Table(padded.view(FLOAT_TYPES[kind])[:, :dim])
    return Table(padded, PACKED_FORMATS[kind], dim=dim)


def _split_remaps(remaps: Tensor, starts: Tensor, table_count: int) -> list[Tensor | None]:
    if remaps.numel() == 0:
        return []
    edges = starts.tolist()
    if len(edges) != table_count + 1 or edges != sorted(edges) or (edges[0], edges[-1]) != (0, len(remaps)):
        raise ValueError(f"index_remappings_array_offsets must rise from 0 to {len(remaps)}, but is {edges}")
    return [remaps.detach()[a:b] if a < b else None for a, b in itertools.pairwise(edges)]


# By the id() of a module's largest memory. An entry goes when that tensor does.
_PREPARED: dict[int, PreparedTables] = {}


def prepared_tables(
    settings: str,
    layout: str,
    weights_dev: Tensor,
    weights_uvm: Tensor,
    weights_host: Tensor,
    remaps: Tensor,
    remap_starts: Tensor,
    counter: Tensor,
) -> PreparedTables:
    """The tables of the last call, unless any memory has moved since."""
    addresses = weights_dev.data_ptr(), weights_uvm.data_ptr(), weights_host.data_ptr()
    stamp = settings, layout, addresses, _remap_stamp(remaps, remap_starts) if remaps.numel() else None
    owner = weights_host if addresses[2] else weights_uvm if addresses[1] else weights_dev
    known = _PREPARED.get(id(owner))
    if known is not None and known.stamp == stamp:
        return known
    parsed = parse_settings(settings)
    made = PreparedTables(
        stamp,
        parsed,
        parse_layout(layout),
        [weights_dev, weights_uvm, weights_host],
        _split_remaps(remaps, remap_starts, len(parsed.tables)),
        counter.device,
    )
    _PREPARED[id(owner)] = made
    if known is None:
        weakref.finalize(owner, _PREPARED.pop, id(owner), None)
    return made


def _remap_stamp(remaps: Tensor, starts: Tensor) -> object:
    """Reading `starts` would wait for a GPU, so there its count of writes stands for its values."""
    if starts.is_cpu or starts.is_inference():
        return remaps.data_ptr(), starts.tolist()
    return remaps.data_ptr(), starts.data_ptr(), starts._version


def _inference_lookup(
    settings: str,
    layout: str,
    weights_dev: Tensor,
    weights_uvm: Tensor,
    weights_host: Tensor,
    remaps: Tensor,
    remap_starts: Tensor,
    counter: Tensor,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
) -> Tensor:
    tables = prepared_tables(
        settings, layout, weights_dev, weights_uvm, weights_host, remaps, remap_starts, counter
    )
    return tables.look_up(indices, offsets, sample_weights, counter)


def _fake_inference_lookup(settings: str, *others: Any) -> Tensor:
    *_, counter, indices, offsets, _ = others
    parsed = parse_settings(settings)
    dims = [parsed.tables[table][2] for table in parsed.feature_tables]
    if parsed.pooling == "none":
        shape = indices.numel(), dims[0]
    else:
        shape = (offsets.numel() - 1) // len(dims), sum(dims)
    result: Tensor = counter.new_empty(shape, dtype=FLOAT_TYPES[parsed.output_type])
    return result


# An operator that writes cannot be given a backward, so this one keeps PyTorch's default, a warning.
_LIBRARY = torch.library.Library("kern", "FRAGMENT")  # type: ignore[no-untyped-call]
torch.library.define(
    "kern::inference_lookup",
    "(str settings, str layout, Tensor weights_dev, Tensor weights_uvm, Tensor weights_host, Tensor remaps, "
    "Tensor remap_starts, Tensor(a!) counter, Tensor indices, Tensor offsets, Tensor? sample_weights)"
    " -> Tensor",
    lib=_LIBRARY,
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),
)
_LIBRARY.impl("inference_lookup", _inference_lookup, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("kern::inference_lookup", _fake_inference_lookup, lib=_LIBRARY)
