"""Keeps an ordinary optimizer's arithmetic from the gradient of fused tables.

An optimizer of model.parameters() has the tables' anchors too, and may write to their `.grad` as it steps.
PyTorch's own optimizers get no such gradient to see, which also spares them the time. Any other step may clip
the gradients first, so there the AnchorGradient stays, and is shielded from all but clipping.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from kern.torch._anchor_gradient import AnchorGradient
from kern.torch._evaluation import refuse_missed_gradients

if TYPE_CHECKING:
    from kern.torch._accumulator import GradientAccumulator
    from kern.torch._embedding import EmbeddingBags

# Every fused module, by its id().
FUSED_MODULES: dict[int, ref[EmbeddingBags]] = {}

# The attribute that holds an optimizer's _Protection. It is in neither the optimizer's state nor its copies.
_PROTECTION = "_kern_protection"
# Likewise, during a step, the modules whose anchors the optimizer may move, as by decaying them.
_MOVABLE = "_kern_movable"

# PyTorch does not say publicly whether an optimizer has hooks of its own, which may clip too.
_OWN_HOOKS = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"


class _Guarded(NamedTuple):
    """An anchor's gradient during a step."""

    accumulator: GradientAccumulator
    anchor: Tensor
    gradient: AnchorGradient
    stand_in: Tensor | None  # the anchor's `.grad` meanwhile, which is `gradient` itself if that is shielded


class _Protection:
    """What is kept on an optimizer that has an anchor."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.guarded: list[_Guarded] = []
        self.keeps_no_state = False  # as plain SGD does
        self.is_pytorchs = _is_pytorchs(optimizer)
        optimizer.zero_grad = _keeping_pending_gradients(optimizer)  # type: ignore[method-assign]


def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_never_compiled(_before_step))
    register_optimizer_step_post_hook(_never_compiled(_after_step))


def _never_compiled(hook: Callable[..., Any]) -> Callable[..., Any]:
    """The hook, which a compiled step() then runs as Python. Tracing it would lose some of its effects."""

    def run(*args: Any) -> Any:
        return (torch.compiler.disable(hook) if torch.compiler.is_compiling() else hook)(*args)  # type: ignore[no-untyped-call]

    return run


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if hasattr(optimizer, "_steps_fused_tables"):
        return None
    closure: Any = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure) or not FUSED_MODULES:
        _guard_gradients(optimizer)
        return None

    for module in _modules_of(optimizer):
        module._count_writes()

    def run_and_guard() -> Any:
        for module in _modules_of(optimizer):  # a line search writes to every parameter
            module._undo_new_writes()
        # LBFGS reruns the closure, and means to drop the last gradient.
        for guarded in _release_gradients(optimizer):
            guarded.accumulator.outlasts_zeroing = False
        loss = closure()
        _guard_gradients(optimizer)
        optimizer.__dict__[_MOVABLE] = _modules_of(optimizer)
        return loss

    if len(args) > 1:
        return (args[0], run_and_guard, *args[2:]), kwargs
    return args, kwargs | {"closure": run_and_guard}


def _after_step(optimizer: Optimizer, *_: object) -> None:
    for module in optimizer.__dict__.pop(_MOVABLE, ()):
        module._undo_new_writes()
    if _release_gradients(optimizer):
        optimizer.__dict__[_PROTECTION].keeps_no_state = not optimizer.state


def _modules_of(optimizer: Optimizer) -> list[EmbeddingBags]:
    """The fused modules whose anchors the optimizer has."""
    found = []
    for weak in list(FUSED_MODULES.values()):
        if (module := weak()) is not None:
            for group in optimizer.param_groups:
                if id(module._own_anchor[0]) in map(id, group["params"]):
                    found.append(module)
    return found


def _guard_gradients(optimizer: Optimizer) -> None:
    refuse_missed_gradients(optimizer)
    for module in (modules := _modules_of(optimizer)):
        module._count_writes()
        accumulator, anchor = module._accumulator, module._own_anchor[0]
        gradient = anchor.grad
        if type(gradient) is not AnchorGradient:
            continue
        protection = optimizer.__dict__.get(_PROTECTION) or _Protection(optimizer)
        optimizer.__dict__[_PROTECTION] = protection
        accumulator.outlasts_zeroing |= not accumulator.is_zeroed
        if not protection.is_pytorchs or any(map(optimizer.__dict__.get, _OWN_HOOKS)):
            gradient.is_shielded = True
        elif protection.keeps_no_state or optimizer.state.get(anchor):
            anchor.grad = None
        else:  # the reader of a checkpoint expects the optimizer to have made its state for every parameter
            anchor.grad = torch.zeros_like(anchor)
        protection.guarded.append(_Guarded(accumulator, anchor, gradient, anchor.grad))
    if modules:
        moves_all = not _is_pytorchs(optimizer)  # PyTorch's skip a parameter that has no gradient
        optimizer.__dict__[_MOVABLE] = [m for m in modules if moves_all or m._own_anchor[0].grad is not None]


def _is_pytorchs(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")


def _release_gradients(optimizer: Optimizer) -> list[_Guarded]:
    protection: _Protection | None = optimizer.__dict__.get(_PROTECTION)
    if protection is None:
        return []
    released, protection.guarded = protection.guarded, []
    for _, anchor, gradient, stand_in in released:
        gradient.is_shielded = False
        if anchor.grad is stand_in:
            anchor.grad = gradient
    return released


def _keeping_pending_gradients(optimizer: Optimizer) -> Callable[..., None]:
    """The optimizer's zero_grad(), after which a gradient that FusedOptimizer has yet to apply can still be
    measured and clipped. A loop may clip, step and zero one optimizer after another."""
    weak, own = ref(optimizer), optimizer.__dict__.get("zero_grad")

    def zero_grad(*args: Any, **kwargs: Any) -> None:
        alive = weak()
        assert alive
        own(*args, **kwargs) if own else type(alive).zero_grad(alive, *args, **kwargs)
        for module in FUSED_MODULES.copy().values():
            if (fused := module()) is not None:
                fused._accumulator.show_pending_gradient()

    return zero_grad
