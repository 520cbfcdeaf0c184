"""Defines the operators of torch.ops.fbgemm.

PyTorch's dispatcher needs several microseconds to reach a kernel that is written in Python, and several more
for autograd. So an eager call on ordinary tensors goes from `torch.ops.fbgemm.NAME` straight to the kernel.
Whatever watches or records operators still meets them in the dispatcher: fx, TorchScript, torch.compile,
tensor subclasses, modes and the profiler.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad, profiler
from torch.jit._builtins import _register_builtin
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves

from kern import _native

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("fbgemm", "FRAGMENT")  # type: ignore[no-untyped-call]

# A replayed CUDA graph would skip the Python that these operators run.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)

# What a call may meet and still skip the dispatcher. python/native/shortcut.c describes these.
_TENSOR_TYPES = Tensor, Parameter
_CONSTANT_TYPES = int, type(None), str, bool, float, torch.device, torch.dtype
_WATCHERS = (
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
)
_SETTINGS = (vars(profiler), "_is_profiler_enabled", False), (vars(forward_ad), "_current_level", -1)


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
    gradient = _Gradient(defaults, setup_context, backward or no_second_derivative)
    dispatch = overload._op

    def redispatch(*args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return dispatch(*args)

    def record(*args: Any, **named: Any) -> Any:
        return dispatch(*args, **named) if named else _differentiate(kernel, gradient, args)

    def record_watched(*args: Any) -> Any:
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            _require_no_other_gradients(name, args)
        return _differentiate(redispatch, gradient, args)

    _hide_from_dynamo(kernel, record, record_watched)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    autograd = _shortcut(kernel, record, record_watched) if backward else torch.library.fallthrough_kernel
    _LIBRARY.impl(name, autograd, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake("fbgemm::" + name, partial(_run_fake, name, fake), lib=_LIBRARY)
    _add_shortcut(name, kernel, record if backward else kernel)


def define_composite(schema: str, function: Function) -> None:
    """Registers an operator that only calls others, from which it gets its fake and its gradient."""
    name = _declare(schema)
    _hide_from_dynamo(function)
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
    _add_shortcut(name, function, function)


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
    for code in (function.__code__ for function in functions if hasattr(function, "__code__")):
        eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))


# ---- The shortcut ----


def _shortcut(kernel: Function, with_gradients: Function, otherwise: Function) -> Any:
    """Calls `kernel` for plain arguments that nothing watches, or `with_gradients` if they need one."""
    return _native.shortcut(
        (kernel, with_gradients, otherwise, _TENSOR_TYPES, _CONSTANT_TYPES, _WATCHERS, _SETTINGS)
    )


def _add_shortcut(name: str, kernel: Function, with_gradients: Function) -> None:
    packet = getattr(torch.ops.fbgemm, name)
    for operator in packet.default, packet:
        operator._op = _shortcut(kernel, with_gradients, operator._op)
    _register_builtin(packet._op, "fbgemm::" + name)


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


# Function.apply() spends microseconds on torch.func, which never gets here.
_record: Function = super(torch.autograd.Function, _Recorded).apply


def _require_no_other_gradients(name: str, args: tuple[Any, ...]) -> None:
    for x in tree_leaves(args):
        if isinstance(x, Tensor) and (
            (x.requires_grad and torch._C._are_functorch_transforms_active())
            or forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]
        ):
            raise NotImplementedError(f"{name} has no gradient in forward mode, or under torch.func")


def _differentiate(run: Function, gradient: _Gradient, args: tuple[Any, ...]) -> Any:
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
    output = _record(call, *tracked)
    return list(output) if call.gives_list else output
