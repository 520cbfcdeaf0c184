"""Learning-rate schedules for fused tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from kern.torch._checks import require_type
from kern.torch._embedding import EmbeddingBags


class FusedOptimizer(torch.optim.Optimizer):
    """Shows a model's fused tables to torch.optim.lr_scheduler, with a group for each EmbeddingBags.

    A group's "lr" is its module's `learning_rate`, until a newer FusedOptimizer takes that module. step()
    changes nothing, since the backward has updated the rows.
    """

    def __init__(self, model: nn.Module) -> None:
        require_type("model", model, nn.Module)
        self._fused = [m for m in model.modules() if isinstance(m, EmbeddingBags) and m.optimizer]
        if not self._fused:
            raise ValueError("the model has no EmbeddingBags with an optimizer")
        super().__init__([{"params": [m.anchor], "lr": m.learning_rate} for m in self._fused], {})
        self._share_groups()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            return closure() if closure else None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fused": self._fused}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # load_state_dict() comes here too, with new groups
        self._share_groups()

    def _share_groups(self) -> None:
        for module, group in zip(self._fused, self.param_groups, strict=True):
            module._group = group
