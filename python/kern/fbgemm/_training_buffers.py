"""The flat buffers that hold all the tables, or all of one optimizer state, as TorchRec expects to find them.

A group with the prefix P has the buffers P_dev, P_host and P_uvm. A table's location chooses its buffer.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from kern.fbgemm._types import EmbeddingLocation
from kern.fbgemm._watched import unwatched
from kern.torch import _cached, _memory

_SUFFIXES = {
    EmbeddingLocation.DEVICE: "dev",
    EmbeddingLocation.HOST: "host",
    EmbeddingLocation.MANAGED: "uvm",
    EmbeddingLocation.MANAGED_CACHING: "uvm",
}


class FlatGroup:
    """Where each table's part lies. It holds no tensor: the module does, and TorchRec may replace them.

    Args:
        maps_host_memory: Whether P_uvm is pinned host memory. Otherwise it is on the device.
    """

    def __init__(
        self,
        prefix: str,
        shapes: Sequence[tuple[int, ...]],
        locations: Sequence[EmbeddingLocation],
        maps_host_memory: bool,
    ) -> None:
        self.prefix, self.shapes, self.locations = prefix, list(shapes), list(locations)
        self.uvm_name, self.maps_host_memory = f"{prefix}_uvm", maps_host_memory
        self.names = [f"{prefix}_{_SUFFIXES[location]}" for location in locations]
        self.sizes = {f"{prefix}_{suffix}": 0 for suffix in _SUFFIXES.values()}
        self.offsets = []
        for name, shape in zip(self.names, shapes, strict=True):
            self.offsets.append(self.sizes[name])
            self.sizes[name] += math.prod(shape)

    def allocate(
        self, module: nn.Module, dtype: torch.dtype, device: torch.device, feature_tables: Sequence[int]
    ) -> None:
        """Gives the module zeroed buffers, and FBGEMM's descriptions of them."""
        for name, size in self.sizes.items():
            flat = (mapped_zeros if self.is_mapped(name, device) else _memory.zeros)((size,), dtype, device)
            if name == "weights_host" and size:
                # TorchRec's per-table parameters are slices of it, and need a gradient only if it does.
                module.register_parameter(name, nn.Parameter(flat))
            else:
                module.register_buffer(name, flat)
        setattr(module, f"{self.prefix}_physical_offsets", self.offsets)
        setattr(module, f"{self.prefix}_physical_placements", self.locations)
        offsets, locations = ([each[t] for t in feature_tables] for each in (self.offsets, self.locations))
        module.register_buffer(f"{self.prefix}_offsets", torch.tensor(offsets, device=device))
        module.register_buffer(
            f"{self.prefix}_placements", torch.tensor(locations, dtype=torch.int32, device=device)
        )

    def is_mapped(self, name: str, device: torch.device) -> bool:
        is_wanted = self.maps_host_memory and name == self.uvm_name and self.sizes[name] > 0
        return is_wanted and _cached.can_cache(device)

    def split(self, module: nn.Module) -> list[Tensor]:
        flats = {name: getattr(module, name).detach() for name in self.sizes}
        return split([flats[name] for name in self.names], self.offsets, self.shapes)


def split(flats: Iterable[Tensor], offsets: Sequence[int], shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    return [
        flat[offset : offset + math.prod(shape)].view(shape)
        for flat, offset, shape in zip(flats, offsets, shapes, strict=False)
    ]


def starts(sizes: Iterable[int]) -> list[int]:
    """Where each of some consecutive parts starts, and then where the last ends."""
    return list(accumulate(sizes, initial=0))


class KernelViews:
    """The parts of some flat buffers, kept from one call to the next.

    Writes through them do not count in the buffers' versions, so a version shows only the user's writes.
    """

    def __init__(self, flats: Sequence[Tensor], groups: Iterable[Iterable[Tensor]]) -> None:
        self._flats = [unwatched(flat).data for flat in flats]
        self.groups = [tuple(unwatched(part).data for part in group) for group in groups]
        # See FloatTables._keep_views() for why these make a call faster.
        self._second_references = [part[...] for group in self.groups for part in group]

    def are_of(self, flats: Iterable[Tensor]) -> bool:
        """False once a buffer has been replaced, or has been given other memory."""
        return [*map(Tensor.data_ptr, flats)] == [*map(Tensor.data_ptr, self._flats)]


class _DeviceAlias:
    """Presents pinned host memory as CUDA memory. The GPU reaches it at the host's own address."""

    def __init__(self, pinned: Tensor) -> None:
        self._pinned = pinned
        self.__cuda_array_interface__ = {
            "shape": (pinned.nbytes,),
            "typestr": "|u1",
            "data": (pinned.data_ptr(), False),
            "version": 2,
        }


def mapped_zeros(shape: Sequence[int], dtype: torch.dtype, gpu: torch.device) -> Tensor:
    """A CUDA tensor whose memory is on the host. TorchRec requires a rank's shards to be on its device."""
    pinned = _memory.pinned_empty(shape, dtype, gpu).zero_()
    return torch.as_tensor(_DeviceAlias(pinned), device=gpu).view(dtype).view(*shape).detach()
