"""Shows a torch.optim optimizer's state for sharded Parameters as DTensors.

The Parameters are plain tensors, since a DTensor cannot have a sparse gradient. A checkpoint would take their
state for copies, and keep only one rank's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from torch import Tensor
from torch.optim import Optimizer

from kern.torch.distributed._layout import Layout

if TYPE_CHECKING:
    from kern.torch.distributed._module import ShardedEmbeddingBags

_MODULES: WeakSet[ShardedEmbeddingBags] = WeakSet()
_HOOKED: WeakSet[Optimizer] = WeakSet()


def watch_optimizers_of(module: ShardedEmbeddingBags) -> None:
    _MODULES.add(module)
    _install()


@functools.cache
def _install() -> None:
    """PyTorch has hooks on each optimizer's state_dict, but none that tells of a new optimizer."""
    add_param_group = Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_and_hook(self: Optimizer, param_group: dict[str, Any]) -> None:
        add_param_group(self, param_group)
        if self not in _HOOKED and any(_layouts(self)):
            _HOOKED.add(self)
            self.register_state_dict_post_hook(functools.partial(_convert, _whole))
            self.register_load_state_dict_pre_hook(functools.partial(_convert, _local))

    Optimizer.add_param_group = add_and_hook  # type: ignore[method-assign]


def _layouts(optimizer: Optimizer) -> Iterator[Layout | None]:
    """For each of the optimizer's parameters, its layout if it is a shard, and otherwise None."""
    known = {id(t): layout for m in _MODULES for t, layout in zip(m.weights, m._layouts, strict=True)}
    return (known.get(id(p)) for group in optimizer.param_groups for p in group["params"])


def _convert(
    convert: Callable[[Layout, str, Tensor], Tensor], optimizer: Optimizer, saved: dict[str, Any]
) -> dict[str, Any]:
    state = dict(saved["state"])
    keys = (key for group in saved["param_groups"] for key in group["params"])
    for key, layout in zip(keys, _layouts(optimizer), strict=False):
        if layout and key in state:
            state[key] = {
                name: convert(layout, name, value) if isinstance(value, Tensor) and value.ndim else value
                for name, value in state[key].items()
            }
    return saved | {"state": state}


def _whole(layout: Layout, name: str, local: Tensor) -> Tensor:
    if len(local) != len(layout.own):
        raise NotImplementedError(
            f"the optimizer's {name!r} cannot be saved: it has no row for each of a shard's"
        )
    return layout.whole(local.to_dense())


def _local(layout: Layout, name: str, saved: Tensor) -> Tensor:
    # Version 1 saved each rank's own rows as a plain tensor.
    is_local = type(saved) is Tensor and len(saved) == len(layout.own)
    return saved if is_local else layout.local(name, saved, copy=True)
