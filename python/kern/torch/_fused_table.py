"""The types of a fused module's `weights`, and of each `weights[t]`.

Only lookups train fused tables, so a backward that reaches a table in any other way must be refused.
Underneath, a FusedTable therefore needs a gradient, and has a hook that refuses it. That catches even a
custom autograd Function. PyTorch's own functions get an alias in its place, which can be read and written
like a plain tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn

from kern.torch._library import is_exporting
from kern.torch._state import Tensors

# Methods that give a tensor's values in another form, and refuse a tensor that needs a gradient.
_EXPORTS = {"numpy", "__array__", "__dlpack__"}
# Methods that return no tensor, besides those whose names start with "is_" or "_is_". A compiler calls them
# while only fake tensors may be made.
_QUERIES = {"size", "stride", "dim", "numel", "storage_offset", "untyped_storage", "data_ptr", "element_size"}
_WRITES = {"__setitem__", "__set__", *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv"))}
_WRITES |= {"__ifloordiv__", "__imod__", "__ipow__"}  # besides the names that end with one "_"
_RESHAPES = (
    "set_",
    "resize_",
    "resize_as_",
    "as_strided_",
    "t_",
    "transpose_",
    "swapaxes_",
    "swapdims_",
    "squeeze_",
    "unsqueeze_",
)
_NEEDS_GRADIENT = Tensor.requires_grad.__get__  # type: ignore[attr-defined]
_VIEWS = {getattr(Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "real")}


class FusedTable(nn.Parameter):
    """A tensor that refuses to be frozen by itself, or to be trained by anything but its module's lookups.

    What is computed, copied or stored from it is a plain tensor. It is a Parameter only so that torch.testing
    compares it with one.
    """

    _module: ref[nn.Module] | None = None
    _plain: Tensor  # of a table in a module: an alias that needs no gradient, with the same version counter

    @staticmethod
    def of(tensor: Tensor, module: nn.Module) -> FusedTable:
        if isinstance(tensor, FusedTable) and tensor._module and tensor._module() is module:
            return tensor
        table, weak = FusedTable(tensor.data, requires_grad=not tensor.is_inference()), ref(module)
        if not tensor.is_inference():
            table.register_hook(partial(_refuse_if_training, weak))  # type: ignore[no-untyped-call]
            table.register_post_accumulate_grad_hook(_drop_gradient)  # type: ignore[no-untyped-call]
        with torch.DisableTorchFunctionSubclass():
            table._plain = Tensor.detach(table)
        table._module = weak
        return table

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not all(issubclass(cls, kind) for kind in types):
            return NotImplemented  # the other subclass has its turn, and calls the function again
        with torch.DisableTorchFunctionSubclass():
            if torch.compiler.is_compiling():
                return func(*args, **(kwargs or {}))
            return _call_on_aliases(func, args, kwargs or {})

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self.requires_grad = mode
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad" and self._module:
            raise RuntimeError(
                "fused tables are frozen and thawed together: call requires_grad_() on their module, and "
                "give a table that is to differ a module of its own"
            )
        if name == "data" and self._module:  # a cache or a graph may know the table's address
            self.copy_(value.detach().reshape(self.shape))
        else:
            super().__setattr__(name, value)

    def detach(self) -> Tensor:
        """Returns a FusedTable of no module, since nn.Parameter() insists that detach() keeps the type."""
        with torch.DisableTorchFunctionSubclass():
            return FusedTable(Tensor.detach(self), requires_grad=False)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.data.clone(memory_format=torch.preserve_format)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.data)


def _refused_for_a_table(name: str) -> Callable[..., Tensor]:
    def method(self: FusedTable, *args: Any, **kwargs: Any) -> Any:
        if self._module:
            raise RuntimeError(f"{name}() would part a fused table from its module: write to it with copy_()")
        return getattr(Tensor, name)(self, *args, **kwargs)

    return method


for _name in _RESHAPES:
    setattr(FusedTable, _name, _refused_for_a_table(_name))


class FusedTables(Tensors):
    """The tables, and `plain` aliases of them.

    The kernels take the aliases, since a subclass is slower to read. So does a graph, since torch.export
    cannot take a FusedTable.
    """

    plain: tuple[Tensor, ...]
    _refusing: tuple[Tensor, ...]  # aliases that need a gradient, and refuse it
    _swap_guards: list[ref[Tensor]]  # torch.utils.swap_tensors() refuses a tensor that has a weak reference
    _module: ref[nn.Module]

    @staticmethod
    def of(tensors: Iterable[Tensor], module: nn.Module) -> FusedTables:
        tables = FusedTables([FusedTable.of(tensor, module) for tensor in tensors])
        tables.plain = tuple(table._plain for table in tuple.__iter__(tables))  # type: ignore[attr-defined]
        tables._refusing, tables._module = tuple(map(_leaf_that_refuses, tables.plain)), ref(module)
        tables._swap_guards = [*map(ref, tuple.__iter__(tables))]
        return tables

    def __getitem__(self, index: Any) -> Any:
        return self._for_graph()[index] if _is_in_graph() else super().__getitem__(index)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._for_graph()) if _is_in_graph() else super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    def _for_graph(self) -> tuple[Tensor, ...]:
        refuses = torch.is_grad_enabled() and not is_exporting() and _trains(self._module())
        return self._refusing if refuses else self.plain


def _trains(module: Any) -> bool:
    return module is not None and module.training and module.anchor.requires_grad


def _is_in_graph() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def _call_on_aliases(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func == _NEEDS_GRADIENT and args[0]._module:  # reentrant checkpointing asks before it recomputes
        return _trains(args[0]._module())
    writes = _writes_a_table(func, args)
    records = torch.is_grad_enabled() and not writes and _is_differentiated(func, kwargs)
    aliases = [_alias(x, records) for x in args]
    with torch.no_grad() if writes else nullcontext():
        result = func(*aliases, **{name: _alias(x, records) for name, x in kwargs.items()})
    # A write returns its argument, as does a function such as cpu() if it has nothing to do.
    return args[0] if aliases and result is aliases[0] else result


def _is_differentiated(func: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    """Whether autograd may follow the function from its result to its arguments."""
    name = getattr(func, "__name__", "")
    if name == "__get__":
        return func in _VIEWS
    is_query = name in _QUERIES or name.startswith(("is_", "_is_"))
    return not is_query and name not in _EXPORTS and kwargs.get("out") is None


def _writes_a_table(func: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    name = getattr(func, "__name__", "")
    is_write = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
    return is_write and bool(args) and isinstance(args[0], FusedTable) and args[0]._module is not None


def _alias(x: Any, records: bool) -> Any:
    """Replaces a table, also within a list. If autograd `records` the call, the alias refuses a gradient."""
    if type(x) in (list, tuple):
        return type(x)([_alias(each, records) for each in x])
    if not isinstance(x, FusedTable) or x._module is None:
        return x
    plain, module = x._plain, x._module()
    return _Untrainable.apply(plain, module.anchor) if records and _trains(module) else plain  # type: ignore[no-untyped-call, union-attr]


def _refuse_if_training(module: ref[nn.Module], gradient: Tensor | None) -> None:
    if _trains(module()):
        _refuse_gradient(gradient)


def _drop_gradient(table: Tensor) -> None:
    with torch.DisableTorchFunctionSubclass():
        table.grad = None


def _leaf_that_refuses(table: Tensor) -> Tensor:
    if table.is_inference():
        return table
    leaf = table.detach().requires_grad_()
    leaf.register_hook(_refuse_gradient)  # type: ignore[no-untyped-call]
    return leaf


def _refuse_gradient(gradient: Tensor | None) -> None:
    if gradient is None:  # a compiled graph gives None to an input that it detaches
        return
    raise RuntimeError(
        "only lookups train a fused table, but a backward reached `weights[t]`: detach() it to use it as a "
        "constant, give kern.Optimizer a weight_decay in place of a penalty, or make the EmbeddingBags "
        "without an optimizer"
    )


class _Untrainable(torch.autograd.Function):
    """An alias of a table. Only a pass that is after the anchor's gradient runs its backward."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, anchor: Tensor) -> Tensor:
        return table.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        _refuse_gradient(gradient)
