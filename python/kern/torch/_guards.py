"""Hooks on the PyTorch tools that would otherwise silently mishandle fused tables.

The hooks are installed when the first fused module is made, and change nothing for other modules.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from kern.torch._accumulator import HELD
from kern.torch._anchor_gradient import AnchorGradient
from kern.torch._fused_table import FusedTable
from kern.torch._passes import running_pass

_FUSED: WeakSet[nn.Module] = WeakSet()

# While an optimizer steps: each of its anchors, the zeros that stand in as `.grad`, and the real `.grad`.
_HIDDEN: WeakKeyDictionary[Optimizer, list[tuple[Tensor, Tensor, Tensor]]] = WeakKeyDictionary()


def guard(fused: nn.Module) -> None:
    _FUSED.add(fused)
    _install()


@functools.cache
def _install() -> None:
    register_module_module_registration_hook(_refuse_averaging)
    register_module_parameter_registration_hook(_refuse_tying)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_show_anchors)
    watch_scalers()


@functools.cache
def watch_scalers() -> None:
    """Tells each pass its GradScaler. GradScaler has no hook, and a scaled gradient looks like any other."""
    for kind in torch.GradScaler, *torch.GradScaler.__subclasses__():
        _watch_scaler(kind)
    torch.GradScaler.__init_subclass__ = classmethod(_watch_new_scaler)  # type: ignore[assignment]


def _watch_new_scaler(kind: type[torch.GradScaler], /, **options: Any) -> None:
    super(torch.GradScaler, kind).__init_subclass__(**options)
    _watch_scaler(kind)


def _watch_scaler(kind: type[torch.GradScaler]) -> None:
    """A subclass may have a scale() of its own, as ShardedGradScaler does."""
    if "scale" not in vars(kind):
        return
    scale = kind.scale

    @functools.wraps(scale)
    def scale_and_tell_the_pass(self: torch.GradScaler, *args: Any, **kwargs: Any) -> Any:
        scaled = scale(self, *args, **kwargs)
        return _marked(self, scaled) if self.is_enabled() else scaled

    kind.scale = scale_and_tell_the_pass  # type: ignore[method-assign]


def _marked(scaler: torch.GradScaler, scaled: Any) -> Any:
    if isinstance(scaled, Iterator):
        return (_marked(scaler, each) for each in scaled)
    if isinstance(scaled, list | tuple):
        return type(scaled)(_marked(scaler, each) for each in scaled)
    if isinstance(scaled, Tensor) and scaled.requires_grad:
        scaled.register_hook(lambda _: setattr(running_pass(), "scaler", scaler))  # type: ignore[no-untyped-call]
    return scaled


def _refuse_averaging(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(parent, AveragedModel) and child is not None and any(m in _FUSED for m in child.modules()):
        raise ValueError(
            "AveragedModel cannot average fused tables, which are neither parameters nor buffers: average "
            "only the rest of the model, or make the EmbeddingBags without an optimizer"
        )


def _refuse_tying(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
    if isinstance(parameter, FusedTable) and parameter._is_in_a_module:
        raise ValueError(
            f"a fused table cannot be the {name!r} of a {type(module).__name__}, since only its lookups "
            "train it: to tie weights, make the EmbeddingBags without an optimizer"
        )


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hides the anchors' gradients from an ordinary optimizer, whose arithmetic must not reach the tables.

    An optimizer of model.parameters() has the anchors too.
    """
    if getattr(optimizer, "_steps_fused_tables", False):
        return None
    closure: Any = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure) or not _has_anchor(optimizer):
        _hide_anchors(optimizer)
        return None

    def run_and_hide() -> Any:
        # LBFGS reruns the closure, and means to drop the last gradient.
        for anchor, _, _ in _HIDDEN.get(optimizer, ()):
            HELD[id(anchor)].outlasts_zeroing = False
        _show_anchors(optimizer)
        loss = closure()
        _hide_anchors(optimizer)
        return loss

    if len(args) > 1:
        return (args[0], run_and_hide, *args[2:]), kwargs
    return args, kwargs | {"closure": run_and_hide}


def _has_anchor(optimizer: Optimizer) -> bool:
    anchors = {id(module.anchor) for module in _FUSED}
    return any(id(p) in anchors for group in optimizer.param_groups for p in group["params"])


def _hide_anchors(optimizer: Optimizer) -> None:
    if not HELD:
        return
    hidden = _HIDDEN[optimizer] = []
    held = dict(HELD)
    for anchor in (p for group in optimizer.param_groups for p in group["params"] if id(p) in held):
        if isinstance(gradient := anchor.grad, AnchorGradient):
            held[id(anchor)].outlasts_zeroing |= not held[id(anchor)].is_zeroed
            anchor.grad = zeros = torch.zeros_like(anchor)
            hidden.append((anchor, zeros, gradient))


def _show_anchors(optimizer: Optimizer, *_: object) -> None:
    for anchor, zeros, gradient in _HIDDEN.pop(optimizer, ()):
        if anchor.grad is zeros:
            anchor.grad = gradient


def replicating_wrapper(parameter: Tensor) -> DistributedDataParallel | None:
    """The DistributedDataParallel whose forward is running, if it has the parameter. Uses private APIs."""
    wrapper = DistributedDataParallel._active_ddp_module
    return wrapper if wrapper and any(p is parameter for p in wrapper._module_parameters) else None


def refuse_replicas(anchor: Tensor) -> None:
    if (wrapper := replicating_wrapper(anchor)) and dist.get_world_size(wrapper.process_group) > 1:
        raise ValueError(
            "each rank of DistributedDataParallel would train its own copy of fused tables, and the copies "
            "would drift apart: use ShardedEmbeddingBags, or an EmbeddingBags without an optimizer"
        )
