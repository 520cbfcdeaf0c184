"""What fused tables do when any optimizer steps. An optimizer of model.parameters() has their anchors too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from kern.torch._anchor_gradient import AnchorGradient

if TYPE_CHECKING:
    from kern.torch._accumulator import GradientAccumulator
    from kern.torch._embedding import EmbeddingBags

# Every fused module, by its id().
FUSED: dict[int, ref[EmbeddingBags]] = {}

_NOTES = "_kern_notes"


class _Notes:
    """What is kept on an ordinary optimizer. It is in neither the optimizer's state nor its copies."""

    def __init__(self) -> None:
        # During a step: for each anchor its accumulator, itself, its stand-in `.grad`, and its real one.
        self.hidden: list[tuple[GradientAccumulator, Tensor, Tensor | None, Tensor]] = []
        self.is_stateless = False  # whether its last step left it without any state


def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def refuse_training_in_eval(module: EmbeddingBags) -> None:
    """For a module that was read in eval(), when an optimizer that has its anchor steps.

    Other layers train in eval() too, and a loop that counts on that would silently leave the tables behind.
    """
    accumulator = module._accumulator
    accumulator.was_read_in_eval = False
    if not module.training and module.anchor.requires_grad and not accumulator.batches:
        raise RuntimeError(
            "fused tables were looked up in eval(), where they get no gradient, and now their optimizer "
            "steps: call train() on the EmbeddingBags to train them, or requires_grad_(False) to freeze them"
        )


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if hasattr(optimizer, "_steps_fused_tables"):
        return None
    closure: Any = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure) or not any(_has(optimizer, module.anchor) for module in _fused_modules()):
        _hide_anchors(optimizer)
        return None

    def run_and_hide() -> Any:
        # LBFGS reruns the closure, and means to drop the last gradient.
        for accumulator, *_ in _notes_on(optimizer).hidden:
            accumulator.outlasts_zeroing = False
        _show_anchors(optimizer)
        loss = closure()
        _hide_anchors(optimizer)
        return loss

    if len(args) > 1:
        return (args[0], run_and_hide, *args[2:]), kwargs
    return args, kwargs | {"closure": run_and_hide}


def _fused_modules() -> list[EmbeddingBags]:
    return [module for weak in list(FUSED.values()) if (module := weak()) is not None]


def _has(optimizer: Optimizer, anchor: Tensor) -> bool:
    for group in optimizer.param_groups:  # noqa: SIM110, since any() would take twice as long
        if id(anchor) in map(id, group["params"]):
            return True
    return False


def _notes_on(optimizer: Optimizer) -> _Notes:
    notes: _Notes = optimizer.__dict__.get(_NOTES) or optimizer.__dict__.setdefault(_NOTES, _Notes())
    return notes


def _hide_anchors(optimizer: Optimizer) -> None:
    """Hides the anchors' gradients from an ordinary optimizer, whose arithmetic must not reach the tables.

    The optimizer sees zeros until it has made its state for an anchor, which a checkpoint's reader expects.
    From then on it sees None, and spends no time on the anchor.
    """
    hidden = []
    for module in _fused_modules():
        accumulator, anchor = module._accumulator, module._own_anchor[0]
        gradient = anchor.grad
        if (gradient is None and not accumulator.was_read_in_eval) or not _has(optimizer, anchor):
            continue
        if accumulator.was_read_in_eval:
            refuse_training_in_eval(module)
        if gradient is not None:
            accumulator.outlasts_zeroing |= type(gradient) is AnchorGradient and not accumulator.is_zeroed
            is_known = _notes_on(optimizer).is_stateless or optimizer.state.get(anchor)
            hidden.append((accumulator, anchor, None if is_known else torch.zeros_like(anchor), gradient))
    for _, anchor, stand_in, _ in hidden:
        anchor.grad = stand_in
    if hidden or _NOTES in optimizer.__dict__:
        _notes_on(optimizer).hidden = hidden


def _show_anchors(optimizer: Optimizer) -> None:
    notes = _notes_on(optimizer)
    for _, anchor, stand_in, gradient in notes.hidden:
        if anchor.grad is stand_in:
            anchor.grad = gradient
    notes.hidden = []


def _after_step(optimizer: Optimizer, *_: object) -> None:
    if (notes := optimizer.__dict__.get(_NOTES)) and notes.hidden:
        notes.is_stateless = not optimizer.state
        _show_anchors(optimizer)
