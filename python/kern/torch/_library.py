"""The `kern` namespace of torch.library, whose operators the modules call while they are being traced."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import has_torch_function_unary
from torch.utils._pytree import tree_leaves

_LIBRARY = torch.library.Library("kern", "DEF")  # type: ignore[no-untyped-call]

# A replayed CUDA graph would skip the Python that these operators run.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> None:
    """Registers an operator for all devices. Without a `backward`, its results need no gradient."""
    name = "kern::" + schema[: schema.index("(")]
    torch.library.define(name, schema[schema.index("(") :], lib=_LIBRARY, tags=_TAGS)
    torch.library.impl(name, "default", kernel, lib=_LIBRARY)
    torch.library.register_fake(name, fake, lib=_LIBRARY)
    if not schema.endswith("-> ()"):
        torch.library.register_autograd(
            name, backward or _unreachable, setup_context=setup_context or _mark_constant, lib=_LIBRARY
        )


def define_autocast(name: str) -> None:
    """Has autocast convert an operator's first argument, as it does the input of a linear layer."""

    def converting(device: str, x: Tensor, *others: Any) -> Any:
        if x.device.type == device and x.is_floating_point():
            x = x.to(torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=False):
            return getattr(torch.ops.kern, name)(x, *others)

    for device in "cpu", "cuda":
        _LIBRARY.impl(name, partial(converting, device), f"Autocast{device.upper()}")  # type: ignore[no-untyped-call]


def define_effect_for_jit(schema: str, kernel: Callable[..., None]) -> None:
    """Registers an operator without results that torch.jit.trace keeps. It would drop one from define()."""
    _LIBRARY.define(schema, alias_analysis="CONSERVATIVE")  # type: ignore[no-untyped-call]
    torch.library.impl("kern::" + schema[: schema.index("(")], "default", kernel, lib=_LIBRARY)


def define_composite(schema: str, kernel: Callable[..., Any], is_kept_by_jit: bool = False) -> None:
    """Registers an operator that compilers trace through."""
    _LIBRARY.define(schema, alias_analysis="CONSERVATIVE" if is_kept_by_jit else "")  # type: ignore[no-untyped-call]
    _LIBRARY.impl(schema[: schema.index("(")], kernel, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]


def is_traced(x: Tensor) -> bool:
    """Whether a call on `x` must go through an operator. Other calls skip the dispatcher, to save time."""
    if torch.compiler.is_compiling() or type(x) is not Tensor or x.is_meta:
        return True
    # Detects make_fx(). The first test is the fast one.
    if has_torch_function_unary(x) and get_proxy_mode() is not None:
        return True
    return bool(torch._C._is_tracing())


def needs_dispatch(x: Tensor, other: Tensor | None = None) -> bool:
    """Whether autograd or autocast takes part in a call on these tensors."""
    if torch.is_grad_enabled() and (x.requires_grad or (other is not None and other.requires_grad)):
        return True
    return torch._C._is_any_autocast_enabled() or forward_ad._current_level >= 0


def refuse_tangents(name: str, *args: object) -> None:
    """Refuses forward mode, in which a kernel or an operator would give a derivative of 0."""
    if forward_ad._current_level >= 0:
        for x in tree_leaves(args):
            if isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
                raise NotImplementedError(f"{name} has no forward-mode gradient")


def is_exporting() -> bool:
    """An exported graph outlives its modules, so it must not name one by a handle.

    Up to PyTorch 2.11, torch.compile takes is_exporting() for True. The flag behind it is right.
    """
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def _mark_constant(ctx: Any, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*(output if isinstance(output, tuple) else (output,)))


def _unreachable(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError("this operator has no gradient")
