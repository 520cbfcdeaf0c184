"""Tensors that tell a cache before anything reads or writes the tables behind it.

TorchRec keeps views of the tables for good, and uses them without a word to the module. A tensor's version
would show a write too late, and misses those of `.data` and of collectives. All of them pass the dispatcher.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakMethod

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_leaves, tree_map_only

# A listener is a method, which is told whether the coming access may write.
Listener = Callable[[bool], None]

_LISTENERS: WeakKeyDictionary[UntypedStorage, list[WeakMethod[Listener]]] = WeakKeyDictionary()


def listen(memory: Tensor, listener: Listener) -> None:
    """Calls `listener` before each access to the memory through a Watched tensor, while its object lives."""
    storage = memory.untyped_storage()
    _LISTENERS[storage] = [*(each for each in _LISTENERS.get(storage, ()) if each()), WeakMethod(listener)]


def watched(tensor: Tensor) -> Tensor:
    """An alias that is Watched, as are its views and its `.data`."""
    return _alias(Watched, tensor)


def unwatched(tensor: Tensor) -> Tensor:
    """A plain alias, for the kernels, which go through the cache."""
    return _alias(Tensor, tensor) if isinstance(tensor, Watched) else tensor


class Watched(Tensor):
    """Its copies, its pickles and the results of operations on it are plain tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        for tensor, may_write in () if op.is_view else _accesses(op, args, kwargs):
            _announce(tensor, may_write)
        with torch._C._DisableTorchDispatch():
            result = op(*args, **kwargs)
        return tree_map_only(Tensor, watched, result) if op.is_view else result

    def as_subclass(self, cls: Any) -> Any:
        """TorchRec makes each table's parameter in this way."""
        return _alias(_watched_subclass(cls), self)

    # ---- The ways to the memory that do not pass the dispatcher ----

    def numpy(self, *, force: bool = False) -> Any:
        """The array is read-only, since nothing could notice a write to it."""
        array = self._for_reading().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self._for_reading().tolist()

    def data_ptr(self) -> int:
        _announce(self, True)
        return super().data_ptr()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        _announce(self, True)
        return unwatched(self).__dlpack__(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self._for_reading().requires_grad_(self.requires_grad), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._for_reading().requires_grad_(self.requires_grad).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def _for_reading(self) -> Tensor:
        _announce(self, False)
        return unwatched(self)


@functools.cache
def _watched_subclass(cls: type[Tensor]) -> type[Tensor]:
    return cls if issubclass(cls, Watched) else type(cls.__name__, (Watched, cls), {})


def _alias(cls: type[Tensor], tensor: Tensor) -> Tensor:
    """The alias has the tensor's version. In inference mode too, only an inference tensor gives one."""
    with torch.inference_mode(tensor.is_inference()), torch._C._DisableTorchDispatch():
        return Tensor._make_subclass(cls, tensor)


def _accesses(op: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[Watched, bool]]:
    """Only ATen's schemas are sure to mark what they write. Those of the collectives do not."""
    for position, argument in enumerate(op._schema.arguments):
        value = args[position] if position < len(args) else kwargs.get(argument.name)
        may_write = op.namespace != "aten" or bool(argument.alias_info and argument.alias_info.is_write)
        yield from ((each, may_write) for each in tree_leaves(value) if isinstance(each, Watched))


def _announce(tensor: Tensor, may_write: bool) -> None:
    for weak in _LISTENERS.get(tensor.untyped_storage(), ()):
        if listener := weak():
            listener(may_write)
