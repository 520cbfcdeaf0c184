"""Keeps the views that an inference module gave out on the tables that it reads.

TorchRec asks once for views of the tables, and from then on loads and saves through them. If the tables then
moved, or PyTorch replaced a buffer that holds a view, a load would succeed and change no lookup.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary


class Place(NamedTuple):
    """Where a view is in the result of split_embedding_weights_with_scale_bias(mode)."""

    mode: int
    table: int
    part: int


# The module that lent each view, weakly, and the view's Place.
_LENT: Any = WeakIdKeyDictionary()


def lend(lender: nn.Module, view: Tensor, place: Place) -> None:
    """TorchRec can copy a module without copying its tensors. Their views then stay the original's."""
    if _lender_of(view) is None:
        _LENT[view] = weakref.ref(lender), place


def _lender_of(view: Tensor) -> Any:
    return _LENT[view][0]() if view in _LENT else None


def lent_by(lender: nn.Module) -> Iterator[tuple[Tensor, Place]]:
    """The views that something still refers to."""
    return ((view, place) for view, (owner, place) in list(_LENT.items()) if owner() is lender)


def redirect(view: Tensor, new: Tensor) -> None:
    """Makes the object `view` stand for `new`. Assigning to its `data` could not leave the meta device."""
    torch._C._swap_tensor_impl(view, new)
    view.__class__, new.__class__ = type(new), type(view)  # only one of them may be Watched


class Holding:
    """The hook of a module that has views as its buffers. It puts them back before a save or a load."""

    def __init__(self, lender: Any) -> None:
        self.lender = lender
        self.buffers: dict[str, Tensor] = {}

    def __call__(self, holder: nn.Module, *unused: object) -> None:
        holder._buffers.update(self.buffers)

    def take_values(self, name: str, new: Tensor) -> Tensor:
        """Copies `new` into the tables, and returns the buffer that shows them."""
        buffer = self.buffers[name]
        if new.shape != buffer.shape or new.dtype != buffer.dtype:
            raise ValueError(
                f"{name} is a view of a quantized table, so it must stay {buffer.dtype} of the shape "
                f"{tuple(buffer.shape)}, not {new.dtype} of {tuple(new.shape)}"
            )
        if new is not buffer and not _bytes_of(new).is_meta:
            if _bytes_of(buffer).is_meta:
                self.lender.to_empty(device=_bytes_of(new).device)
            _bytes_of(buffer).copy_(_bytes_of(new))
        return buffer


def _bytes_of(buffer: Tensor) -> Tensor:
    """TorchRec wraps the views of 4- and 2-bit tables in a class of its own."""
    return getattr(buffer, "elem", buffer)


def _on_new_buffer(holder: nn.Module, name: str, buffer: Tensor | None) -> Tensor | None:
    """PyTorch calls this whenever a buffer is registered or assigned. TorchRec uses bare modules."""
    if type(holder) is not nn.Module or buffer is None:
        return None
    holding = next(
        (hook for hook in holder._state_dict_pre_hooks.values() if isinstance(hook, Holding)), None
    )
    if holding and name in holding.buffers:
        return holding.take_values(name, buffer)
    if (lender := _lender_of(_bytes_of(buffer))) is not None:
        if holding is None:
            holding = Holding(lender)
            holder.register_state_dict_pre_hook(holding)  # type: ignore[no-untyped-call]
            holder.register_load_state_dict_pre_hook(holding)  # type: ignore[no-untyped-call]
            lender._holders.append((holder._buffers, holding.buffers))  # the holder itself would make a cycle
        holding.buffers[name] = buffer
    return None


nn.modules.module.register_module_buffer_registration_hook(_on_new_buffer)  # type: ignore[arg-type]
