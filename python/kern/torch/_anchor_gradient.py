"""The anchor's `.grad`, through which PyTorch's tools reach a gradient that waits for FusedOptimizer.

The anchor is a Parameter of one element that stands for a module's fused tables: see EmbeddingBags.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import torch
from torch import Tensor

if TYPE_CHECKING:
    from kern.torch._accumulator import GradientAccumulator

_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_VIEWS = {"flatten", "ravel", "reshape", "view"}
_MEASURES = {"abs", "square", "pow", "__pow__", "isfinite", "isinf", "isnan", *_VIEWS}
_PRODUCTS, _QUOTIENTS = {"mul_", "__imul__"}, {"div_", "__idiv__", "__itruediv__"}
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_CLAMPS = {"clamp_", "clip_", "clamp_min_", "clamp_max_"}
_WRITES = {"__setitem__", "__iadd__", "__isub__", "__ipow__"}  # besides the names that end with one "_"
_HARMLESS = {"detach_", "requires_grad_", "share_memory_", "nan_to_num_"}  # a step refuses a NaN anyway
# What a hand-written step does first with a gradient. Clipping starts with a norm or a measure.
_STEPS = {"mul", "__mul__", "__rmul__", "add", "add_", "sub", "sub_", "lerp_", "sign"}
_STEPS |= {"div", "__truediv__", "neg", "__neg__", "clone", "addcmul_", "addcdiv_", "__iadd__", "__isub__"}
_STEPS |= {"multiply", "clamp", "clip", "nan_to_num"}
_USES = {*_NORMS, *_MEASURES, *_STEPS} - {"clone"}


class AnchorGradient(Tensor):
    """One number that stands for the tables' whole gradient.

    Taking its norm or magnitude gives the norm of the tables' gradient, which is computed only then. Scaling,
    unscaling or zeroing it does the same to the tables' gradient.
    """

    _accumulator: ref[GradientAccumulator]
    # While an ordinary optimizer steps, only clipping reaches the tables: a norm, and then a factor.
    is_shielded = False
    _was_measured_in_step = False
    was_used = False  # until then it holds a zero, and can stand for the next gradient too

    @staticmethod
    def of(accumulator: GradientAccumulator, anchor: Tensor) -> AnchorGradient:
        gradient = torch.zeros_like(anchor).as_subclass(AnchorGradient)
        gradient._accumulator = ref(accumulator)
        return gradient

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__.removeprefix("_foreach_"), kwargs or {}
        if name == "detach" or func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0]
        with torch.DisableTorchFunctionSubclass():
            for each in _accumulators_of(args) if name in _USES or name in _STEPS else ():
                if each.missed and name in _USES:
                    each.refuse_missed_gradient()
                if name in _STEPS:  # the step adds 0 to the anchor
                    each.module._allow_one_write()
            subjects = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
            for place, subject in enumerate(subjects):
                if isinstance(subject, cls) and (accumulator := subject._accumulator()):
                    # A list of tensors may come with a list of operands, one for each.
                    operands = [
                        x[place] if subjects is args[0] and isinstance(x, list | tuple) else x
                        for x in args[1:]
                    ]
                    subject._forward_to(accumulator, name, operands, kwargs)
            result = func(*args, **kwargs)
            if name in _NORMS or name in _MEASURES:
                result = result.clone() if name in _VIEWS else result
                # A hand-written step may follow, and must not move the anchor. With subclasses disabled,
                # this zeroes only the number, and not the tables' gradient.
                for subject in subjects:
                    if isinstance(subject, cls):
                        subject.zero_()
            return result

    def _forward_to(
        self, accumulator: GradientAccumulator, name: str, operands: list[Any], options: dict[str, Any]
    ) -> None:
        self.was_used = True
        if self.is_shielded and not self._passes_shield(name):
            return
        if name in _NORMS:
            order = operands[0] if operands else options.get("ord", options.get("p"))
            self.copy_(accumulator.norm(2 if order is None or order == "fro" else order))
        elif name in _MEASURES:
            self.copy_(accumulator.norm(2))
        elif name in _PRODUCTS:
            accumulator.scale(operands[0])
        elif name in _QUOTIENTS:
            accumulator.scale(1 / operands[0])
        elif name == "zero_":
            accumulator.is_zeroed = True
        elif name == _UNSCALE:
            accumulator.unscale(float(operands[1]))
            self.fill_(math.inf if accumulator.has_overflowed else 0)
        elif name in _CLAMPS and not accumulator.is_held():
            accumulator.refuse_late_clipping()
        elif name in _CLAMPS:
            raise NotImplementedError(
                "the gradient of fused tables cannot be clipped by value: leave their `anchor` out, and give "
                "kern.Optimizer a max_gradient; or clip by the norm"
            )
        elif (accumulator.batches or name == "all_reduce") and _changes_values(name, options):
            raise NotImplementedError(
                f"{name}() cannot reach the gradient of fused tables, which can only be multiplied, divided "
                "or zeroed: leave their `anchor` out, or make the EmbeddingBags without an optimizer"
            )

    def _passes_shield(self, name: str) -> bool:
        if name in _PRODUCTS or name in _QUOTIENTS:
            was_measured, self._was_measured_in_step = self._was_measured_in_step, False
            return was_measured
        self._was_measured_in_step |= name in _NORMS
        return name in _NORMS or name in _CLAMPS or name == _UNSCALE

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()


def _accumulators_of(arguments: Sequence[Any]) -> Iterator[GradientAccumulator]:
    for x in arguments:
        if isinstance(x, list | tuple):
            yield from _accumulators_of(x)
        elif isinstance(x, AnchorGradient) and (accumulator := x._accumulator()):
            yield accumulator


def _changes_values(name: str, options: dict[str, Any]) -> bool:
    if name == "all_reduce":
        return torch.distributed.get_world_size(options.get("group")) > 1
    return name in _WRITES or (name.endswith("_") and not name.endswith("__") and name not in _HARMLESS)
