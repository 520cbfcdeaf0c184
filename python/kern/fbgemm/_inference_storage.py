"""The memory of an inference module's tables: its layout, the views of it, and its moves.

TorchScript compiles the exported methods and all that they call. So those work on lists of integers, and name
an EmbeddingLocation by its number.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern.torch import _cached, _memory

from . import _inference_views as views
from ._inference_rows import align_to_cacheline, round_up, split_rows, unpadded_row_size_in_bytes
from ._inference_settings import Spec
from ._types import EmbeddingLocation
from ._watched import watched

# The attributes that hold the tables' bytes, in the order of _memory_of().
_MEMORIES = "weights_dev", "weights_uvm", "weights_host"


class StoredTables(nn.Module):
    """Tables that lie one after another, as in FBGEMM, in three vectors of bytes that are not buffers."""

    __jit_ignored_attributes__ = ("_holders",)

    def __init__(
        self,
        specs: Sequence[Spec],
        device: str | int | torch.device | None,
        row_alignment: int | None,
        cacheline_alignment: bool,
        enforce_hbm: bool,
    ) -> None:
        super().__init__()
        locations = [EmbeddingLocation(spec[4]) for spec in specs]
        self.current_device = _device_for(locations, device)
        if row_alignment is None:
            row_alignment = 1 if locations[0] == EmbeddingLocation.HOST else 16
        if row_alignment < 1:
            raise ValueError(f"row_alignment must be at least 1, not {row_alignment}")
        self.embedding_specs = list(specs)
        self.feature_names = [spec[0] for spec in specs]  # FBGEMM's word for the names of the tables
        self.row_alignment, self._aligns_tables = row_alignment, cacheline_alignment
        self.enforce_hbm = enforce_hbm
        self._rows = [int(spec[1]) for spec in specs]
        self._row_sizes = [unpadded_row_size_in_bytes(int(spec[2]), spec[3]) for spec in specs]
        self._has_headers = [not spec[3].is_float() for spec in specs]
        self._holders: Any = []  # see _inference_views.py
        self._lay_out([int(location) for location in locations])
        self.weights_dev = _zeros(0, self.current_device, False)
        self.weights_uvm = _zeros(0, self.current_device, False)
        self.weights_host = _zeros(0, self.current_device, False)
        self.weight_initialized = False

    # ---- Weights ----

    @torch.jit.export
    def initialize_weights(self) -> None:
        """Makes room for the tables, as zeros, unless they have it already."""
        is_meta = self.weights_dev.is_meta and self.weights_uvm.is_meta and self.weights_host.is_meta
        if self.weight_initialized and (self.current_device.type == "meta" or not is_meta):
            return
        self.weights_dev = self._new_memory(self.dev_size, False)
        self.weights_uvm = self._new_memory(self.uvm_size, not self.enforce_hbm)
        self.weights_host = self._new_memory(self.host_size, False)
        self.weight_initialized = True

    def fill_random_weights(self) -> None:
        """Draws the bytes of every row's values. As in FBGEMM, scales and biases stay as they are."""
        self.initialize_weights()
        self._wait_for_readers()
        for values, _ in self.split_embedding_weights():
            values.random_(0, 255)

    def assign_embedding_weights(self, q_weight_list: list[tuple[Tensor, Tensor | None]]) -> None:
        """Copies in what split_embedding_weights() gives. If any of it does not fit, nothing changes."""
        own = self.split_embedding_weights()
        if len(q_weight_list) != len(own):
            raise ValueError(f"there are {len(own)} tables, but weights for {len(q_weight_list)}")
        copies = []
        for name, targets, sources in zip(self.feature_names, own, q_weight_list, strict=True):
            for what, target, source in zip(("values", "scales and biases"), targets, sources, strict=True):
                if form_of(source) != form_of(target):
                    raise ValueError(
                        f"the {what} of {name!r} must be {form_of(target)}, not {form_of(source)}"
                    )
                if target is not None and source is not None:
                    copies.append((target, source))
        self._wait_for_readers()
        for target, source in copies:
            target.copy_(source)

    @torch.jit.export
    def embedding_inplace_update(
        self,
        update_table_indices: list[int],
        update_row_indices: list[list[int]],
        update_weights: list[Tensor],
    ) -> None:
        """Replaces some rows of some tables. The new rows are whole, with their padding."""
        if not is_scripting():
            self._wait_for_readers()
        for i, table in enumerate(update_table_indices):
            rows = self._rows_of(table)
            numbers = torch.tensor(update_row_indices[i], dtype=torch.int64, device=rows.device)
            rows.index_copy_(0, numbers, update_weights[i].to(rows.device))

    @torch.jit.export
    def split_embedding_weights(self, split_scale_shifts: bool = True) -> list[tuple[Tensor, Tensor | None]]:
        """Views of each table: its values and the bytes of its scales and biases, or else its whole rows."""
        parts = self.split_embedding_weights_with_scale_bias(1 if split_scale_shifts else 0)
        return [(part[0], part[1]) for part in parts]

    @torch.jit.export
    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Tensor | None, Tensor | None]]:
        """Views of each table: see split_rows(). They follow the tables if those move."""
        if not self.weight_initialized:
            raise RuntimeError("the tables have no weights yet: call initialize_weights()")
        if split_scale_bias_mode < 0 or split_scale_bias_mode > 2:
            raise ValueError("split_scale_bias_mode must be 0, 1 or 2")
        tables = [self._split(table, split_scale_bias_mode) for table in range(len(self._rows))]
        if not is_scripting():
            self._lend(tables, split_scale_bias_mode)
        return tables

    def _split(self, table: int, mode: int) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return split_rows(self._rows_of(table), self._row_sizes[table], self._has_headers[table], mode)

    def _rows_of(self, table: int) -> Tensor:
        memories = [self.weights_dev, self.weights_uvm, self.weights_host]
        number = _memory_of(self.weights_physical_placements[table])
        memory = memories[number].detach()
        if not is_scripting():
            memory = watched(memory) if number == 1 and self._has_cache() else memory
        rows, stride = self._rows[table], round_up(self._row_sizes[table], self.row_alignment)
        return memory.narrow(0, self.weights_physical_offsets[table], rows * stride).view(rows, stride)

    def _has_cache(self) -> bool:
        return _cached.can_cache(self.current_device) and not self.enforce_hbm

    def _new_memory(self, size: int, is_on_host: bool) -> Tensor:
        if not is_scripting():
            return _zeros(size, self.current_device, is_on_host)
        device = torch.device("cpu") if is_on_host else self.current_device
        return torch.zeros(size, dtype=torch.uint8, device=device)

    def _wait_for_readers(self) -> None:
        """A GPU may still be reading the tables in host memory, which the host is about to write."""
        if self.uvm_size > 0 and self.weights_uvm.is_cpu and self.current_device.type == "cuda":
            torch.cuda.synchronize(self.current_device)

    # ---- Where the tables are ----

    @torch.jit.export
    def reset_weights_placements_and_offsets(self, device: torch.device, location: int) -> None:
        """Lays out tables that have no values yet for a device. recompute_module_buffers() comes next."""
        for memory in [self.weights_dev, self.weights_uvm, self.weights_host]:
            if memory.numel() > 0 and not memory.is_meta:
                raise RuntimeError("these tables have values, which a new layout would lose: use to()")
        if location < 0 or location > 3:
            raise NotImplementedError("location must be that of DEVICE, MANAGED, MANAGED_CACHING or HOST")
        self.current_device = device
        self.row_alignment = 1 if location == 3 else 16
        self._aligns_tables = True
        self._lay_out([location for _ in self._rows])

    def _lay_out(self, locations: list[int]) -> None:
        """Gives each table its place in one of the three memories. `_layout` tells the operator."""
        sizes = [0, 0, 0]
        layout: list[list[int]] = []
        for table, location in enumerate(locations):
            memory, stride = _memory_of(location), round_up(self._row_sizes[table], self.row_alignment)
            layout.append([location, memory, sizes[memory], stride])
            size = self._rows[table] * stride
            sizes[memory] += align_to_cacheline(size) if self._aligns_tables else size
        self.weights_physical_placements = locations
        self.weights_physical_offsets = [place[2] for place in layout]
        self.dev_size, self.uvm_size, self.host_size = sizes[0], sizes[1], sizes[2]
        self.use_cpu = locations[0] == 3
        self._layout = str(layout)
        if not is_scripting():
            self._name_locations()

    def _name_locations(self) -> None:
        placed = zip(self.embedding_specs, self.weights_physical_placements, strict=True)
        self.embedding_specs = [(*spec[:4], EmbeddingLocation(location)) for spec, location in placed]

    def _follow(self, old: Tensor, new: Tensor) -> None:
        """Does to the tables what Module._apply() has just done to a buffer of integers."""
        if new.device != old.device:
            self._move(new.device)
        if new.is_cpu and new.is_shared():  # type: ignore[no-untyped-call]
            self.weights_host.share_memory_()  # type: ignore[no-untyped-call]
        for buffers, lent in self._holders:
            buffers.update(lent)

    def _move(self, device: torch.device) -> None:
        """Rows keep their alignment, so that the state keeps its shapes."""
        old = [self._rows_of(table) for table in range(len(self._rows))] if self.weight_initialized else []
        host, locations = int(EmbeddingLocation.HOST), self.weights_physical_placements
        if device.type == "cpu" and not _cached.can_cache(device):
            locations = [host] * len(locations)
        elif device.type == "cuda":
            locations = [int(EmbeddingLocation.DEVICE) if each == host else each for each in locations]
        self.current_device = device
        self._lay_out(locations)
        sizes = (self.dev_size, self.uvm_size, self.host_size) if old else (0, 0, 0)
        for name, size in zip(_MEMORIES, sizes, strict=True):
            vars(self)[name] = _zeros(size, device, name == "weights_uvm" and not self.enforce_hbm)
        for table, rows in enumerate(old):
            if not rows.is_meta:
                self._rows_of(table).copy_(rows)
        self._redirect_views(_MEMORIES)

    # ---- Keeping views on the tables: see _inference_views.py ----

    def _lend(self, tables: list[tuple[Tensor, Tensor | None, Tensor | None]], mode: int) -> None:
        if not torch.compiler.is_compiling():
            for table, parts in enumerate(tables):
                for part, view in enumerate(parts):
                    if view is not None:
                        views.lend(self, view, views.Place(mode, table, part))

    def _redirect_views(self, memories: Sequence[str]) -> None:
        for view, (mode, table, part) in views.lent_by(self):
            if _MEMORIES[_memory_of(self.weights_physical_placements[table])] in memories:
                new: Any = self._split(table, mode)[part]
                views.redirect(view, new)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _MEMORIES and value.numel() > 0:
            self._redirect_views([name])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lent": list(views.lent_by(self))}  # type: ignore[no-untyped-call, no-any-return]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle gives each view a memory of its own, and no copy is pinned."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for view, place in vars(self).pop("_lent"):
            views.lend(self, view, place)
        if not self.weights_host.is_meta:  # torch.load() may have mapped the tensors elsewhere
            self.current_device = self.weights_host.device
        device = self.current_device
        if self.weights_uvm.numel() > 0 and self._has_cache():
            vars(self)["weights_uvm"] = _zeros(self.uvm_size, device, True).copy_(self.weights_uvm)
        self._redirect_views(_MEMORIES)


def _memory_of(location: int) -> int:
    """MANAGED and MANAGED_CACHING tables share a memory."""
    return [0, 1, 1, 2][location]


def _device_for(locations: list[EmbeddingLocation], device: str | int | torch.device | None) -> torch.device:
    on_host = [location == EmbeddingLocation.HOST for location in locations]
    wanted = torch.device(("cpu" if all(on_host) else "cuda") if device is None else device)
    if wanted.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f"the tables were placed on {wanted}, but PyTorch finds no GPU. For TorchRec to shard them on a "
            "CPU, first call torchrec.distributed.global_settings.set_propogate_device(True)"
        )
    place = _memory.resolve(wanted)
    if any(on_host) and (place.type == "cuda" or not all(on_host)):
        raise ValueError("EmbeddingLocation.HOST is for a module on the CPU, and then for all of its tables")
    if not any(on_host) and place.type != "meta" and not _cached.can_cache(place):
        raise ValueError(f"on {place}, tables must be at EmbeddingLocation.HOST, not {locations[0].name}")
    return place


def _zeros(size: int, device: torch.device, is_on_host: bool) -> Tensor:
    with torch.inference_mode(False):  # so that the tensor counts its writes, which a cache must see
        if is_on_host and _cached.can_cache(device):
            return _memory.pinned_empty((size,), torch.uint8, device).zero_()
        return _memory.zeros((size,), torch.uint8, device)


def form_of(part: Tensor | None) -> str:
    return "None" if part is None else f"{part.dtype} of the shape {tuple(part.shape)}"
