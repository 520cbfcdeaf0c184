"""Tells a backward through fused tables in eval() that trains nothing from one that trains the other layers.

Fused tables never change in eval(), while other layers train there too. A backward in eval() is right when it
is for saliency, or passes through a teacher. So the gradient that the tables missed is only noted. It is
refused if the program goes on to use that pass's gradients, before it has zeroed them.
"""

from __future__ import annotations

import gc
import inspect
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakSet, ref

import torch
from torch import nn
from torch.optim import Optimizer

if TYPE_CHECKING:
    from kern.torch._accumulator import GradientAccumulator

_NOTED: WeakSet[MissedGradient] = WeakSet()


def models_entering_eval(module: nn.Module) -> list[nn.Module]:
    """Called from a module's train(False), returns the modules whose eval() led there, the outermost first.

    A module does not know its parents, so only the stack has them. A compiler has no stack to show.
    """
    if torch.compiler.is_compiling():
        return []
    models, frame = [module], inspect.currentframe()
    while frame:
        if frame.f_code is nn.Module.train.__code__ and not frame.f_locals["mode"]:
            models.insert(0, frame.f_locals["self"])
        frame = frame.f_back
    return models


def _models_in_eval_around(module: nn.Module) -> list[nn.Module]:
    """As models_entering_eval(), for a module that did not see that call, such as a copy. It searches all
    objects, which takes a fraction of a second."""
    in_eval = (
        x for x in gc.get_objects() if issubclass(type(x), nn.Module) and vars(x).get("training") is False
    )
    around = [model for model in in_eval if any(part is module for part in model.modules())]
    return sorted(around, key=lambda model: -len(list(model.modules())))


def refuse_training_in_eval() -> NoReturn:
    raise RuntimeError(
        "a backward reached fused tables that were looked up in eval(), where they get no gradient, and now "
        "its gradients are used: call train() on the EmbeddingBags to train them, requires_grad_(False) to "
        "freeze them, or evaluate under torch.no_grad()"
    )


class MissedGradient:
    """A gradient that tables in eval() did not get, and the gradients that their model's other layers got."""

    def __init__(self, accumulator: GradientAccumulator) -> None:
        self._accumulator = ref(accumulator)
        module = accumulator.module
        if not module._evaluated_models:
            module._evaluated_models = tuple(map(ref, _models_in_eval_around(module)))
        models = [model for weak in module._evaluated_models if (model := weak()) is not None]
        anchor = module._own_anchor[0]
        others = [p for model in models[:1] for p in model.parameters() if p is not anchor]
        self._gradients = {id(p): ref(p.grad) for p in others if p.grad is not None}
        _NOTED.add(self)

    def was_dropped(self) -> bool:
        """Whether the other layers' gradients were zeroed, as by an optimizer that lacks the anchor."""
        gradients = [weak() for weak in self._gradients.values()]
        return bool(gradients) and all(g is None or not (g.is_sparse or g.any()) for g in gradients)

    def refuse_if_applied_by(self, optimizer: Optimizer) -> None:
        accumulator = self._accumulator()
        if accumulator is None or accumulator.missed is not self:
            return
        anchor = accumulator.module._own_anchor[0]
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        if any(p is anchor or id(p) in self._gradients for p in parameters):
            accumulator.refuse_missed_gradient()


def refuse_missed_gradients(optimizer: Optimizer) -> None:
    """Called when an optimizer is about to step."""
    for missed in list(_NOTED) if _NOTED else ():
        missed.refuse_if_applied_by(optimizer)
