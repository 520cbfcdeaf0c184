"""Version 1 of what torch.save() wrote for a sharded module. Its pickles name this file and this class."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Shard(Tensor):
    """Has the shape of the whole tensor, but only the rows `local`, from row `first` on."""

    local: Tensor
    first: int

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: object, **__: object) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{func} cannot run on one rank's part of a table: load it into its module")

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"Shard(rows {self.first} to {self.first + len(self.local)} of {tuple(self.shape)})"


torch.serialization.add_safe_globals([Shard])
