"""The type of a fused module's `weights[t]`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class FusedTable(nn.Parameter):
    """A tensor that refuses to be frozen by itself, since its module would train it all the same.

    What is computed, copied or stored from it is a plain tensor. It is a Parameter only so that
    torch.testing compares it with one.
    """

    _is_in_a_module = False

    @staticmethod
    def of(tensor: Tensor) -> FusedTable:
        table = tensor if isinstance(tensor, FusedTable) else FusedTable(tensor.detach(), requires_grad=False)
        table._is_in_a_module = True
        return table

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self.requires_grad = mode
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad" and self._is_in_a_module:
            raise RuntimeError(
                "fused tables are frozen and thawed together: call requires_grad_() on their module, and "
                "give a table that is to differ a module of its own"
            )
        if name == "data" and self._is_in_a_module:  # a cache or a graph may know the table's address
            self.copy_(value.detach().reshape(self.shape))
        else:
            super().__setattr__(name, value)

    def detach(self) -> Tensor:
        """Returns a FusedTable, since nn.Parameter() insists that detach() keeps the type."""
        return FusedTable(self.data, requires_grad=False)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.data.clone(memory_format=torch.preserve_format)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.data)
