"""A table's rows on the ranks, as the DTensors that PyTorch's checkpoints understand."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from kern.torch.distributed import _shard
from kern.torch.distributed._group import Group
from kern.torch.distributed._plan import Placement, rows_on


@dataclass(frozen=True)
class Layout:
    """How a table's rows are spread over the ranks. Its optimizer's state is spread the same way."""

    group: Group
    placement: Placement
    rows: int

    def rows_on(self, rank: int) -> range:
        return rows_on(rank, self.placement, self.rows, self.group.size)

    @property
    def own(self) -> range:
        return self.rows_on(self.group.rank)

    def whole(self, local: Tensor) -> DTensor:
        """A view of this rank's rows with the shape of the whole tensor. It needs no collective."""
        like, device_type = torch.empty(self.rows, *local.shape[1:], device="meta"), _device_type(local)
        if self.placement == "rows":
            mesh, placement = self.group.mesh(device_type), Shard(0)
        else:
            mesh, placement = self.group.mesh_of_one(self.placement, device_type), Replicate()  # type: ignore[assignment]
        tensor = DTensor.from_local(local.detach(), mesh, [placement], shape=like.shape, stride=like.stride())
        if self.placement != "rows":
            tensor.__class__ = OnOneRank
            vars(tensor)["_layout"] = self
        return tensor

    def local(self, key: str, saved: Tensor, *, copy: bool) -> Tensor:
        """This rank's rows of what whole() gave, or of a plain tensor that has all rows."""
        if saved.shape[:1] != (self.rows,):
            raise RuntimeError(
                f"{key} must have the whole table's {self.rows} rows, not the shape {tuple(saved.shape)}"
            )
        if isinstance(saved, DTensor):
            local, held = DTensor.to_local(saved), _rows_held(saved)
        elif isinstance(saved, _shard.Shard):
            local, held = saved.local, range(saved.first, saved.first + len(saved.local))
        else:
            return saved[self.own.start : self.own.stop].to(copy=copy)
        if held != self.own:
            raise RuntimeError(
                f"{key} holds other rows here than this rank's, {self.own.start} to {self.own.stop}: "
                "use torch.distributed.checkpoint to change the plan or the ranks"
            )
        return local.reshape(len(self.own), *saved.shape[1:])


class OnOneRank(DTensor):
    """A DTensor whose mesh is one rank. Gathering it gives its values to the whole group, where a plain
    DTensor would give the other ranks nothing."""

    _layout: Layout

    def to_local(self, **options: Any) -> Tensor:
        """The other ranks hold no values, and get a meta tensor of the whole shape. A load with
        `broadcast_from_rank0` can then copy the whole tensor into it, and nothing is kept.
        """
        if self._layout.placement == self._layout.group.rank:
            return super().to_local(**options)
        return torch.empty(self.shape, dtype=self.dtype, device="meta")

    def full_tensor(self, **_: object) -> Tensor:
        group, owner, local = self._layout.group, int(self._layout.placement), super().to_local()
        values = local if group.rank == owner else local.new_empty(self.shape)
        return group.broadcast(values, owner)

    def redistribute(
        self, device_mesh: DeviceMesh | None = None, placements: Any = None, **options: Any
    ) -> DTensor:
        mesh = self._layout.group.mesh(self.device_mesh.device_type)
        everywhere = DTensor.from_local(self.full_tensor(), mesh, [Replicate()])
        return everywhere.redistribute(
            None if device_mesh is self.device_mesh else device_mesh, placements, **options
        )

    # Copies are plain DTensors, which a default torch.load() accepts.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.detach())


def _device_type(local: Tensor) -> str:
    return "cpu" if local.is_meta else local.device.type


def _rows_held(tensor: DTensor) -> range | None:
    mesh, rows = tensor.device_mesh, len(tensor)
    if (place := mesh.get_coordinate()) is None:
        return range(0)
    if tensor.placements == (Shard(0),):
        return rows_on(place[0], "rows", rows, mesh.size())
    return range(rows) if tensor.placements == (Replicate(),) else None
