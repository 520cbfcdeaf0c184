"""Tells a backward through fused tables in eval() that trains nothing from one that trains the other layers.

Fused tables never change in eval(), while other layers train there too. A backward in eval() is right when it
is for saliency, or passes through a teacher. So the gradient that the tables missed is only noted. It is
refused if the program goes on to apply that pass's gradients, before it has zeroed them.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakSet, ref

from torch import Tensor, nn
from torch.optim import Optimizer

if TYPE_CHECKING:
    from kern.torch._accumulator import GradientAccumulator

_NOTED: WeakSet[MissedGradient] = WeakSet()


def model_being_switched(module: nn.Module) -> nn.Module:
    """Called from a module's train(), returns the outermost module whose train() or eval() led there.

    A module does not know its parents, so only the stack has that.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code is nn.Module.train.__code__:
            module = frame.f_locals["self"]
        frame = frame.f_back
    return module


def refuse_training_in_eval() -> NoReturn:
    raise RuntimeError(
        "a backward reached fused tables that were looked up in eval(), where they get no gradient, and now "
        "the model trains on it: call train() on the EmbeddingBags to train them, requires_grad_(False) to "
        "freeze them, or evaluate under torch.no_grad()"
    )


class MissedGradient:
    """A gradient that tables in eval() did not get. `model` is the one put in eval(), if that is known."""

    def __init__(self, accumulator: GradientAccumulator, model: nn.Module | None) -> None:
        self._accumulator = ref(accumulator)
        self._gradients: dict[int, ref[Tensor]] | None = None  # of the model's parameters, by their id()
        if model is not None:
            self._gradients = {id(p): ref(p.grad) for p in model.parameters() if p.grad is not None}
        _NOTED.add(self)

    def refuse_if_applied_by(self, optimizer: Optimizer) -> None:
        accumulator = self._accumulator()
        if accumulator is None or accumulator.missed is not self:
            return
        anchor = accumulator.module._own_anchor[0]
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        if any(p is anchor or self._is_from_that_pass(p) for p in parameters):
            accumulator.refuse_missed_gradient()

    def _is_from_that_pass(self, parameter: Tensor) -> bool:
        if self._gradients is None:
            return True
        gradient = self._gradients.get(id(parameter))
        return gradient is not None and parameter.grad is not None and gradient() is parameter.grad


def refuse_missed_gradients(optimizer: Optimizer) -> None:
    """Called when an optimizer is about to step."""
    for missed in list(_NOTED) if _NOTED else ():
        missed.refuse_if_applied_by(optimizer)
