"""Where the tables of an EmbeddingBags live, and how they are moved, copied and stored.

nn.Module does this for Parameters. It does not know of fused tables and their optimizer's state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kern._embedding import Optimizer
from kern.torch import _cached, _memory
from kern.torch._cached import CachedTables
from kern.torch._lookup import Lookup
from kern.torch._state import Report, Tensors

_CPU = torch.device("cpu")


class FloatTables(Lookup):
    optimizer: Optimizer | None
    cache: float | None
    weights: Sequence[Tensor]
    momentum: tuple[Tensor, ...]
    variance: tuple[Tensor, ...]
    anchor: Tensor
    step: int
    _group: dict[str, Any]  # FusedOptimizer shows it to schedulers

    @property
    def learning_rate(self) -> float:
        return float(self._group["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._group["lr"] = rate

    def _allocate(self, dtype: torch.dtype, device: torch.device) -> None:
        weights = [_memory.zeros(shape, dtype, self._home(device)) for shape in self.tables]
        states = [self.optimizer.state_shapes(*shape) for shape in self.tables] if self.optimizer else []
        self.momentum, self.variance = (
            Tensors(_memory.zeros(state[name], torch.float32, device) for state in states if name in state)
            for name in ("momentum", "variance")
        )
        if self.optimizer is None:
            self.weights = nn.ParameterList(weights)  # type: ignore[assignment]
            self.anchor = torch.zeros(1, device=_CPU, requires_grad=True)
        else:
            self.anchor = nn.Parameter(torch.zeros(1, device=device))
            self._set_weights(weights)

    def _home(self, device: torch.device) -> torch.device:
        """Where the tables of a module on this device are."""
        return _CPU if self.cache and _cached.can_cache(device) else device

    def _set_weights(self, weights: Sequence[Tensor]) -> None:
        device = self.anchor.device
        if self.cache and _cached.can_cache(device):
            self.weights = CachedTables(weights, device, self.cache)
        else:
            self.weights = Tensors(weights)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        converted = _memory.keeping_huge_pages(fn)
        if self.optimizer is None:
            super()._apply(converted, recurse)  # type: ignore[no-untyped-call]
            return self
        old = torch.empty(0, dtype=self.weights[0].dtype, device=self.anchor.device)
        new, keeps_float32 = fn(old), fn(old.float()).dtype == torch.float32
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        home = self._home(new.device)
        if home == new.device and self._home(old.device) == old.device:
            self._set_weights([converted(table) for table in self.weights])
        else:  # they must not pass through the device, which may not have room for them
            self._set_weights([_moved(table, new.dtype, home) for table in self.weights])
        self.momentum, self.variance = (
            Tensors(converted(s) if keeps_float32 else s.to(new.device) for s in states)
            for states in (self.momentum, self.variance)
        )
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self.optimizer is not None:
            home = self._home(self.anchor.device)
            self._set_weights([table.to(home) for table in self.weights])

    def _fused_state(self) -> dict[str, Tensor]:
        lists = {"weights": self.weights, "momentum": self.momentum, "variance": self.variance}
        return {f"{name}.{t}": tensor for name, each in lists.items() for t, tensor in enumerate(each)} | {
            "step": torch.tensor(self.step, device=_CPU),
            "learning_rate": torch.tensor(self.learning_rate, dtype=torch.float64, device=_CPU),
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.optimizer is not None:
            destination.update({prefix + name: tensor for name, tensor in self._fused_state().items()})

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        if self.optimizer is None:
            return
        state = self._fused_state()
        for name, own in state.items():
            saved = report.take(state_dict, prefix + name)
            if saved is None:
                continue
            if saved.shape != own.shape:
                report.errors.append(f"{prefix}{name} must have the shape {own.shape}, not {saved.shape}")
            elif assign:
                state[name] = saved.detach() if name.startswith("weights") else saved.to(own.dtype)
            else:
                own.copy_(saved.detach())
        self.step, self.learning_rate = int(state["step"]), float(state["learning_rate"])
        if assign:
            self._assign(state)
        state_dict[prefix + "anchor"] = self.anchor

    def _assign(self, state: dict[str, Tensor]) -> None:
        """Takes the tensors themselves, and moves to their device, unless that is where cached ones live."""
        weights, momentum, variance = (
            [tensor for key, tensor in state.items() if key.startswith(name)]
            for name in ("weights", "momentum", "variance")
        )
        if weights[0].device != self._home(self.anchor.device):
            self.anchor = nn.Parameter(torch.zeros(1, device=weights[0].device), self.anchor.requires_grad)
        device = self.anchor.device
        self._set_weights([table.to(self._home(device)) for table in weights])
        self.momentum, self.variance = (
            Tensors(_moved(s, s.dtype, device) for s in states) for states in (momentum, variance)
        )


def _moved(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """What has no values yet becomes zeros."""
    return _memory.zeros(tensor.shape, dtype, device) if tensor.is_meta else tensor.to(device, dtype)
