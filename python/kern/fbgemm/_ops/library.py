"""Defines the operators of torch.ops.fbgemm.

PyTorch's dispatcher needs several microseconds to reach a kernel that is written in Python, and several more
for autograd. So an eager call on ordinary tensors goes from `torch.ops.fbgemm.NAME` straight to the kernel.
Whatever watches or records operators still meets them in the dispatcher: fx, TorchScript, torch.compile,
tensor subclasses, modes and the profiler.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch._C._dynamo import eval_frame
from torch._C._functorch import maybe_current_level
from torch.autograd import forward_ad, profiler
from torch.jit._builtins import _register_builtin
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("fbgemm", "FRAGMENT")  # type: ignore[no-untyped-call]

# A replayed CUDA graph would skip the Python that these operators run.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)

# The ways that a call can take. Where its arguments differ, the highest wins.
_KERNEL, _AUTOGRAD, _DISPATCHER = range(3)

_CONSTANTS = frozenset({int, float, bool, str, type(None), torch.device, torch.dtype})


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    *,
    setup_context: Function | None = None,
    backward: Function | None = None,
) -> None:
    """Registers an operator for all devices. `kernel` and `fake` have the schema's names and defaults.

    `setup_context` and `backward` are as in torch.library.register_autograd(), but `backward` may leave out
    trailing gradients that are None. Without a `backward`, the results need no gradient.
    """
    name = _declare(schema)
    overload = getattr(torch.ops.fbgemm, name).default
    defaults = tuple(argument.default_value for argument in overload._schema.arguments)
    gradient = backward and _Gradient(defaults, setup_context, backward)

    def run_kernel(*args: Any) -> Any:
        return kernel(*args)

    def redispatch(*args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return dispatch(*args)

    def run_with_autograd(*args: Any) -> Any:
        run = redispatch if _is_watched() or _way_for(args) == _DISPATCHER else kernel
        return _differentiate(run, gradient, args) if gradient else run(*args)

    dispatch = overload._op
    _hide_from_dynamo(run_kernel, run_with_autograd)
    _LIBRARY.impl(name, run_kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    autograd = run_with_autograd if gradient else torch.library.fallthrough_kernel
    _LIBRARY.impl(name, autograd, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake("fbgemm::" + name, partial(_run_fake, name, fake), lib=_LIBRARY)
    _add_shortcut(name, kernel, gradient)


def define_composite(schema: str, function: Function) -> None:
    """Registers an operator that only calls others, from which it gets its fake and its gradient."""
    name = _declare(schema)
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
    _add_shortcut(name, function, None)


def dynamic_size() -> Any:
    """For a fake: a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def no_second_derivative(ctx: Any, *gradients: Tensor) -> NoReturn:
    """The `backward` of an operator that is itself a gradient."""
    raise NotImplementedError("this operator of torch.ops.fbgemm has no second derivative")


def to_device(constant: Tensor, device: torch.device) -> Tensor:
    """Copies a new host tensor to a device, from which on_host() then need not fetch it."""
    with torch.inference_mode(False):
        copy = constant.to(device)
    if type(copy) is Tensor and copy.is_cuda:
        copy.__dict__["_kern_on_host"] = (copy._version, copy.data_ptr()), constant
    return copy


def on_host(constant: Tensor) -> Tensor:
    """A small tensor that the C API reads on the host. A CUDA tensor keeps its copy until it changes."""
    if constant.is_cpu:
        return constant
    if constant.is_inference():  # such a tensor does not count its changes
        return constant.cpu()
    stamp = constant._version, constant.data_ptr()
    kept: tuple[object, Tensor] | None = constant.__dict__.get("_kern_on_host")
    if kept is None or kept[0] != stamp:
        kept = constant.__dict__["_kern_on_host"] = stamp, constant.cpu()
    return kept[1]


def _declare(schema: str) -> str:
    _LIBRARY.define(schema, tags=_TAGS)  # type: ignore[no-untyped-call]
    return schema[: schema.index("(")]


def _run_fake(name: str, fake: Function, *args: Any) -> Any:
    """One meta argument sends a call here. If others are real, a result beside them would hold garbage."""
    results = fake(*args)
    if any(isinstance(x, Tensor) and x.is_meta for x in tree_leaves(args)) and any(
        isinstance(x, Tensor) and not x.is_meta for x in tree_leaves(results)
    ):
        raise ValueError(f"{name} cannot compute a result, since one of its arguments is on the meta device")
    return results


def _hide_from_dynamo(*functions: Function) -> None:
    """After a graph break, torch.compile would trace into these. Its disable() would slow every call."""
    skip = eval_frame._FrameAction.SKIP
    for function in functions:
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


# ---- The shortcut ----


def _is_watched() -> bool:
    return bool(
        _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or profiler._is_profiler_enabled
        or maybe_current_level() is not None
        or forward_ad._current_level >= 0
    )


def _way_for(args: Sequence[Any]) -> int:
    way = _KERNEL
    for argument in args:
        kind = type(argument)
        if kind is Tensor or kind is Parameter:
            if argument.is_meta:
                return _DISPATCHER
            if argument.requires_grad:
                way = _AUTOGRAD
        elif kind not in _CONSTANTS:
            inner = _way_for(argument) if kind is list or kind is tuple else _DISPATCHER
            if inner == _DISPATCHER:
                return _DISPATCHER
            way |= inner
    return way


def _add_shortcut(name: str, kernel: Function, gradient: _Gradient | None) -> None:
    packet = getattr(torch.ops.fbgemm, name)
    for operator in packet.default, packet:
        operator._op = _shortcut(operator._op, kernel, gradient)
    _register_builtin(packet._op, "fbgemm::" + name)  # type: ignore[no-untyped-call]


def _shortcut(dispatch: Function, kernel: Function, gradient: _Gradient | None) -> Function:
    @wraps(dispatch)
    def call(*args: Any, **named: Any) -> Any:
        if not _is_watched():
            way = _way_for((*args, *named.values()) if named else args)
            if way == _KERNEL or (way == _AUTOGRAD and not (gradient and is_grad_enabled())):
                return kernel(*args, **named)
            if way == _AUTOGRAD and gradient and not named:
                return _differentiate(kernel, gradient, args)
        return dispatch(*args, **named)

    _hide_from_dynamo(call)
    return call


# ---- Autograd ----


class _Gradient(NamedTuple):
    defaults: tuple[Any, ...]
    setup_context: Function | None
    backward: Function


class _Call:
    """What _Recorded needs besides tensors. A place is an argument's position, and one within a list."""

    __slots__ = "args", "gives_list", "gradient", "places", "run"

    def __init__(self, run: Function, gradient: _Gradient, args: tuple[Any, ...]) -> None:
        self.run, self.gradient, self.args = run, gradient, args + gradient.defaults[len(args) :]
        self.places: list[tuple[int, int | None]] = []
        self.gives_list = False


class _Recorded(torch.autograd.Function):
    """Autograd sees no tensor within a list, so this takes just those that need gradients, one by one."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tracked: Tensor) -> Any:
        output = call.run(*call.args)
        if call.gradient.setup_context:
            call.gradient.setup_context(ctx, call.args, output)
        call.args, call.gives_list = (), type(output) is list
        ctx.call = call
        return tuple(output) if call.gives_list else output

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        call = ctx.call
        backward = call.gradient.backward
        found = backward(ctx, list(given)) if call.gives_list else backward(ctx, *given)
        found = found if isinstance(found, tuple) else (found,)
        return None, *[
            None if i >= len(found) else found[i] if j is None else found[i][j] for i, j in call.places
        ]


def _differentiate(run: Function, gradient: _Gradient, args: tuple[Any, ...]) -> Any:
    if forward_ad._current_level >= 0:
        raise NotImplementedError("the operators of torch.ops.fbgemm have no forward-mode gradients")
    if not is_grad_enabled():
        return run(*args)
    call, tracked = _Call(run, gradient, args), []
    for i, argument in enumerate(args):
        if isinstance(argument, Tensor):
            if argument.requires_grad:
                tracked.append(argument)
                call.places.append((i, None))
        elif isinstance(argument, (list, tuple)) and argument and isinstance(argument[0], Tensor):
            for j, item in enumerate(argument):
                if item.requires_grad:
                    tracked.append(item)
                    call.places.append((i, j))
    if not tracked:
        return run(*args)
    output = _Recorded.apply(call, *tracked)  # type: ignore[no-untyped-call]
    return list(output) if call.gives_list else output
