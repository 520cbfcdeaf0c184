"""Hooks on the PyTorch tools that would otherwise silently mishandle fused tables.

The hooks are installed when the first fused module is made, and change nothing for other modules.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import ref

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from kern.torch._fused_table import FusedTable
from kern.torch._optimizer_hooks import FUSED_MODULES, watch_optimizers
from kern.torch._passes import running_pass
from kern.torch._wrappers import watch_wrapper

if TYPE_CHECKING:
    from kern.torch._embedding import EmbeddingBags


def guard(fused: EmbeddingBags) -> None:
    FUSED_MODULES[id(fused)] = ref(fused, functools.partial(FUSED_MODULES.pop, id(fused)))
    _install()


@functools.cache
def _install() -> None:
    register_module_module_registration_hook(_refuse_averaging)
    register_module_module_registration_hook(watch_wrapper)
    register_module_parameter_registration_hook(_refuse_tying)
    watch_optimizers()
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
    if (
        isinstance(parent, AveragedModel)
        and child is not None
        and any(id(m) in FUSED_MODULES for m in child.modules())
    ):
        raise ValueError(
            "AveragedModel cannot average fused tables, which are neither parameters nor buffers: average "
            "only the rest of the model, or make the EmbeddingBags without an optimizer"
        )


def _refuse_tying(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
    if isinstance(parameter, FusedTable) and parameter._module:
        raise ValueError(
            f"a fused table cannot be the {name!r} of a {type(module).__name__}, since only its lookups "
            "train it: to tie weights, make the EmbeddingBags without an optimizer"
        )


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
