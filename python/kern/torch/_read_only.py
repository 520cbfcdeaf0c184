"""The tensor that a converted layer gives as its `weight`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]
from torch.utils._pytree import tree_leaves, tree_map_only

from kern.torch._library import define_composite, is_exporting

_aten = torch.ops.aten
# These views wait until they are read. Any other one is computed at once, so that the N rows of an unbind()
# do not cost N matrices.
_LAZY_VIEWS = {_aten.detach, _aten.alias, _aten.t, _aten.transpose, _aten.permute, _aten.numpy_T, _aten.mT}


def refuse_write() -> NoReturn:
    raise RuntimeError(
        "the weights of a converted layer are read-only: change the float model and convert it again, give "
        "the layer new weights with load_state_dict(), broadcast the tensors of its state_dict(), or take a "
        "clone() to write to"
    )


class ReadOnlyTensor(Tensor):
    """A tensor without memory, whose values are computed whenever an operation reads them.

    Its dtype, shape and device cost no more to read than a plain tensor's. A write would be lost, so it is
    refused, through a view too. What is computed, copied or stored from it is a plain tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _compute: Callable[[], Tensor]

    @staticmethod
    def of(compute: Callable[[], Tensor], like: Tensor, device: torch.device) -> ReadOnlyTensor:
        """`compute` must give the dtype, shape and strides of `like`, which may be a meta tensor."""
        with torch.inference_mode(False):  # a view has to be of its base's kind, in whichever mode it is made
            tensor = Tensor._make_wrapper_subclass(
                ReadOnlyTensor, like.shape, like.stride(), dtype=like.dtype, device=device
            )
        tensor._compute = compute
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(x, ReadOnlyTensor) for x in _written(func, args, kwargs)):
            refuse_write()
        if func.overloadpacket in _LAZY_VIEWS and cls is ReadOnlyTensor:
            return _lazy_view(args[0], lambda base: func(base, *args[1:], **kwargs))
        args, kwargs = tree_map_only(ReadOnlyTensor, lambda x: x._compute(), (args, kwargs))
        result = func(*args, **kwargs)
        return tree_map_only(Tensor, partial(cls._guarded, args[0]), result) if func.is_view else result

    @classmethod
    def _guarded(cls, base: Tensor, result: Tensor) -> Tensor:
        """Makes a view read-only. Operators such as reshape() and to() give a view only sometimes."""
        return cls.around(result) if result.untyped_storage() is base.untyped_storage() else result

    @staticmethod
    def around(values: Tensor) -> Tensor:
        return ReadOnlyTensor.of(lambda: values, values, values.device)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        refuse_write()

    def numpy(self, *, force: bool = False) -> Any:
        array = self._compute().numpy(force=force)
        array.flags.writeable = False
        return array

    def __dlpack__(self, **options: Any) -> Any:
        if not options.get("copy"):
            raise BufferError("the weights of a converted layer have no memory to share: take a clone()")
        return self._compute().__dlpack__(**options)

    def share_memory_(self) -> NoReturn:
        raise RuntimeError(
            "the weights of a converted layer have no memory: call share_memory() on the layer"
        )

    def tolist(self) -> Any:
        return self._compute().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._compute().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._compute())


class _ForCompiler(ReadOnlyTensor):
    """Values that are computed already. A compiler sees through the tensor to them."""

    computed: Tensor

    @staticmethod
    def around(values: Tensor) -> Tensor:
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = Tensor._make_wrapper_subclass(
            _ForCompiler, *layout, dtype=values.dtype, device=values.device
        )
        tensor.computed = values
        return tensor

    def _compute(self) -> Tensor:
        return self.computed

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["computed"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], *_: object) -> Tensor:
        return _ForCompiler.around(parts["computed"])


class _ForJit(ReadOnlyTensor):
    """Shares its values' memory, which TorchScript's fused kernels read without asking a tensor's class."""

    @staticmethod
    def around(values: Tensor) -> Tensor:
        tensor = Tensor._make_subclass(_ForJit, values.detach())
        tensor._compute = lambda: values
        return tensor

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if getattr(func, "__name__", "").startswith("conv"):
                # torch.jit.trace records a convolution only below __torch_dispatch__(), where it is switched
                # off. It would take the result for a constant.
                args, kwargs = tree_map_only(_ForJit, Tensor.clone, (args, kwargs))
            return func(*args, **(kwargs or {}))


def read_only_in_graph(values: Tensor) -> Tensor:
    """What a graph makes of a converted layer's `weight`."""
    if is_scripting():
        in_script: Tensor = torch.ops.kern.read_only_in_script(values)
        return in_script
    traced: Tensor = torch.ops.kern.read_only(values, is_tracing())  # type: ignore[no-untyped-call]
    return traced


def _read_only(values: Tensor, is_for_jit: bool) -> Tensor:
    # An exported graph was checked as it was recorded, and its decomposed form can return only plain tensors.
    if is_exporting() and isinstance(values, FunctionalTensor):
        return values.clone()
    return (_ForJit if is_for_jit else _ForCompiler).around(values)


define_composite("read_only(Tensor values, bool is_for_jit) -> Tensor", _read_only)
# A script is not run as it is recorded, so it must keep even a write that nothing reads.
define_composite("read_only_in_script(Tensor values) -> Tensor", _ForJit.around, is_kept_by_jit=True)


def _written(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if func.namespace == "c10d":  # collectives do not declare that they write to their first argument
        return tree_leaves(args[0]) if func.overloadpacket.__name__.endswith("_") else []
    parameters = func._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return tree_leaves([given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write])


def _lazy_view(base: ReadOnlyTensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    like = torch.empty_strided(base.shape, base.stride(), dtype=base.dtype, device="meta")
    compute = base._compute
    return ReadOnlyTensor.of(lambda: view(compute()), view(like), base.device)
