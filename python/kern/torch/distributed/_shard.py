"""One rank's rows of a tensor, in the form that torch.distributed.checkpoint saves and loads."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

aten = torch.ops.aten


class Shard(Tensor):
    """Has the shape of the whole tensor, but only the rows `local`, from row `first` on.

    A DTensor would need a process group of its own for each rank that holds a whole table.
    """

    local: Tensor
    first: int

    @staticmethod
    def __new__(cls: type[Shard], local: Tensor, first: int, rows: int) -> Shard:
        shape = (rows, *local.shape[1:])
        shard = Tensor._make_wrapper_subclass(cls, shape, dtype=local.dtype, device=local.device)
        shard.local, shard.first = local, first
        return shard

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Shard:  # type: ignore[override]
        """Allows only the copies that a state_dict undergoes."""
        shard, *rest = args
        if func in (aten.detach.default, aten.clone.default, aten._to_copy.default):
            return Shard(func(shard.local, **kwargs or {}), shard.first, len(shard))
        if func is aten.new_empty.default and rest == [list(shard.shape)]:
            return Shard(func(shard.local, shard.local.shape, **kwargs or {}), shard.first, len(shard))
        raise NotImplementedError(
            f"{func} cannot run on one rank's part of a table: use torch.distributed.checkpoint, "
            "or the module's `weights`"
        )

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"Shard(rows {self.first} to {self.first + len(self.local)} of {tuple(self.shape)})"

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        if len(self.local) == 0 and len(self) > 0:
            return []
        return [ChunkStorageMetadata(torch.Size([self.first, 0][: self.ndim]), self.local.shape)]

    def __create_write_items__(self, fqn: str, _: object) -> list[WriteItem]:
        properties = TensorProperties(self.dtype)
        return [
            WriteItem(
                MetadataIndex(fqn, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, _: MetadataIndex) -> Tensor:
        return self.local


def own_rows(key: str, saved: Tensor, own: range, rows: int, *, copy: bool) -> Tensor:
    """This rank's part of a state_dict's entry, which is its own Shard or a whole tensor."""
    if saved.shape[:1] != (rows,):
        raise RuntimeError(
            f"{key} must have the whole table's {rows} rows, not the shape {tuple(saved.shape)}"
        )
    if not isinstance(saved, Shard):
        return saved[own.start : own.stop].to(copy=copy)
    if range(saved.first, saved.first + len(saved.local)) != own:
        raise RuntimeError(
            f"{key} is {saved}, but this rank holds rows {own.start} to {own.stop}: "
            "use torch.distributed.checkpoint to change the plan or the ranks"
        )
    return saved.local
