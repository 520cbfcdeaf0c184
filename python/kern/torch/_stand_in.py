"""What converted layers need in order to stand where float ones stood."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from kern.torch._library import is_traced
from kern.torch._linear import QuantizedLinear
from kern.torch._read_only import ReadOnlyTensor, read_only_in_graph, refuse_write
from kern.torch._state import Report, Versioned, is_tripwire, tripwire

# Converts a weight of [outputs, inputs], and a bias or None.
MakeLinear = Callable[[Tensor, Tensor | None], QuantizedLinear]


class Composite(Versioned):
    """A layer that is made of QuantizedLinears, and answers to the names of the float layer's parameters.

    Args:
        parts: For each of those names, the paths of the weights or biases that share its rows equally.
        like: Has the float layer's type, and the new layer's device.
    """

    def __init__(self, parts: dict[str, list[str]], like: Tensor) -> None:
        super().__init__()
        self._parts = parts
        # Models take their device and type from next(self.parameters()), so the layer keeps one parameter.
        self.like = nn.Parameter(like.new_zeros(1), requires_grad=False)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_parts", ()):
            return super().__getattr__(name)
        return self._gathered(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dict__.get("_parts", ()):
            super().__setattr__(name, value)
        else:
            refuse_assignment(self, name, value)

    def _gathered(self, name: str) -> Tensor:
        parts = [attrgetter(path)(self) for path in self._parts[name]]
        first, rows = parts[0], sum(part.shape[0] for part in parts)
        return computed_attribute(
            self, name, lambda: torch.cat(parts), (rows, *first.shape[1:]), first.dtype, self.like.data
        )

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + next(iter(self._parts))] = tripwire()

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Hands the float layer's state, if that is what it gets, to the linear layers, which convert it."""
        for name, paths in self._parts.items():
            if (saved := take_floats(state_dict, prefix + name, report)) is not None:
                keys = [prefix + path for path in paths]
                state_dict.update(
                    zip(keys, saved.reshape(saved.shape or 1).tensor_split(len(keys)), strict=True)
                )
                state_dict.setdefault(prefix + "like", saved.new_zeros(1))


def take_floats(state_dict: dict[str, Any], key: str, report: Report) -> Tensor | None:
    """Removes what lies under the name of a float layer's parameter, and returns it if it is no tripwire."""
    saved = report.take(state_dict, key) if key in state_dict else None
    return None if is_tripwire(saved) else saved


def computed_attribute(
    layer: nn.Module,
    name: str,
    compute: Callable[[], Tensor],
    shape: Sequence[int],
    dtype: torch.dtype,
    source: Tensor,
) -> Tensor:
    """Stands for a float layer's parameter. It is read-only, and is computed only when it is read.

    `source` is one of the layer's plain tensors, which tells the device and whether a graph is being made.
    """
    if torch.compiler.is_compiling() or (is_traced(source) and not source.is_meta):
        return read_only_in_graph(compute())
    tensor = ReadOnlyTensor.of(compute, torch.empty(shape, dtype=dtype, device="meta"), source.device)
    tensor.stands_for = id(layer), name  # type: ignore[attr-defined]
    return tensor


def refuse_assignment(layer: nn.Module, name: str, value: object) -> None:
    """Lets only functional_call() pass, which assigns a state_dict and then puts back what it found."""
    if not is_tripwire(value) and getattr(value, "stands_for", None) != (id(layer), name):
        refuse_write()


def is_fx_root(layer: nn.Module, input: Any) -> bool:
    """Whether torch.fx, of which `input` is a proxy, is tracing `layer` alone."""
    return input.tracer.root is layer


def as_fx_node(layer: nn.Module, input: Any, *others: Any) -> Any:
    """Records a call as one node, as torch.fx does for the layers of torch.nn. So any input suits it."""
    tracer = input.tracer
    if is_fx_root(layer, input):
        raise NotImplementedError(
            f"torch.fx records a {type(layer).__name__} as one node of its parent: put it in an nn.Sequential"
        )
    if hasattr(layer, "_base_forward"):  # the graph has the rest of a subclass's forward() already
        return tracer.create_proxy("call_method", "_base_forward", (layer, input, *others), {})
    if layer._forward_hooks or layer._forward_pre_hooks:  # the graph has them already
        return tracer.create_proxy("call_method", "forward", (layer, input, *others), {})
    return tracer.create_proxy("call_module", tracer.path_of_module(layer), (input, *others), {})


@functools.cache
def rebased(cls: Any, base: Any) -> Any:
    """`cls` with `base` put between it and the class of torch.nn that they both extend.

    A subclass's own methods stay, and its super().forward() reaches `base`.
    """
    if issubclass(base, cls):
        return base

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (cls, base), self.__getstate__()  # type: ignore[no-untyped-call]

    members = {"__module__": __name__, "__reduce_ex__": reduce, "_base_forward": base.forward}
    return type(cls.__name__, (cls, base), members)


def _blank(cls: Any, base: Any) -> Any:
    """Pickles name this function, since a class from rebased() cannot be imported."""
    return object.__new__(rebased(cls, base))
