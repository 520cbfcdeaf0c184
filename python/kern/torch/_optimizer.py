"""The torch.optim.Optimizer of fused tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kern.torch._checks import require_type
from kern.torch._embedding import EmbeddingBags
from kern.torch._passes import is_in_pass

# Each ordinary optimizer has some of these in its groups.
_OTHERS_SETTINGS = frozenset({"maximize", "betas", "eps", "momentum", "max_iter"})


class FusedOptimizer(torch.optim.Optimizer):
    """Steps a model's fused tables, each by its own kern.Optimizer, with a group for each EmbeddingBags.

    While it lives, backward passes only gather the tables' gradient. step() applies that gradient and drops
    it, and zero_grad() drops it. Accumulation, GradScaler, clip_grad_norm_() and schedulers work as with any
    optimizer.

    A group's "lr" is its module's `learning_rate`, until a newer FusedOptimizer takes that module.
    """

    _steps_fused_tables = True

    # GradScaler then always calls step(), even if another optimizer has already zeroed the anchors.
    _step_supports_amp_scaling = True

    def __init__(self, model: nn.Module) -> None:
        require_type("model", model, nn.Module)
        self._fused = [m for m in model.modules() if isinstance(m, EmbeddingBags) and m.optimizer]
        if not self._fused:
            raise ValueError("the model has no EmbeddingBags with an optimizer")
        super().__init__([{"params": [m.anchor], "lr": m.learning_rate} for m in self._fused], {})
        self._hold_modules()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if is_in_pass():
            raise RuntimeError(
                "FusedOptimizer.step() cannot run within a backward pass, whose gradient is not yet "
                "gathered: without a FusedOptimizer, the tables step by themselves as each pass ends"
            )
        loss = torch.enable_grad()(closure)() if closure else None
        scale, has_overflowed = self.__dict__.get("grad_scale"), False
        for module in self._fused:
            accumulator = module._accumulator
            accumulator.begin_step()
            if scale is not None:
                accumulator.unscale(1 / float(scale))
            has_overflowed = has_overflowed or bool(accumulator.has_overflowed)
        if has_overflowed:
            self.zero_grad()
        try:
            for module in self._fused[1:]:
                if module.anchor.is_cpu:  # a GPU reports bad data late, to spare the wait
                    module._accumulator.check()
            for module in self._fused:
                module._accumulator.step()
        except BaseException:
            self.zero_grad()
            raise
        return loss

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Refused, since it would never step the new parameters."""
        if len(self.param_groups) == len(self._fused):
            raise ValueError("a FusedOptimizer steps only fused tables: give parameters to another optimizer")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for module in self._fused:
            module._accumulator.drop()
            module._own_anchor[0].grad = None

    def clip_grad_norm_(
        self, max_norm: float, parameters: Iterable[Tensor] = (), norm_type: float = 2.0
    ) -> Tensor:
        """Clips the gradients of the tables and of `parameters` by their joint norm, and returns that norm.

        torch.nn.utils.clip_grad_norm_() on model.parameters() does the same: the anchors are among them.
        """
        for module in self._fused:
            module._accumulator.show_pending_gradient()
        everything = dict.fromkeys([*(module.anchor for module in self._fused), *parameters])
        return nn.utils.clip_grad_norm_(everything, max_norm, norm_type)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            if isinstance(group["params"][0], str) and not _OTHERS_SETTINGS.isdisjoint(group):
                raise ValueError(
                    "torch.distributed.checkpoint has mixed up the learning rates of two optimizers, since "
                    "both have the tables' `anchor`: get and set the state of each optimizer by itself"
                )
        super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fused": self._fused}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # load_state_dict() comes here too, with new groups
        self._hold_modules()
        for module in self._fused:
            module._spent_rate = None

    def _hold_modules(self) -> None:
        for module, group in zip(self._fused, self.param_groups, strict=True):
            module._group = group
            self.state.setdefault(group["params"][0], {})  # torch.distributed.checkpoint insists on a state
            module._accumulator.hold(self)
