"""The GELU of GPT-2 and T5 in one pass of kern's.

Transformers spells it as eight operations, which take a quarter as long as the quantized layers around them.
It keeps a module of its own and is not fused into the layer before it, so that a hook or an adapter on that
layer still sees the layer's own result. PyTorch's exact GELU and its SiLU are as fast as kern's, and stay.
"""

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional

from kern import _native
from kern.torch._library import is_traced, needs_dispatch
from kern.torch._linear import QuantizedLinear

# The classes of transformers.activations that compute it. Going by their names imports nothing.
_SPELLINGS = "AccurateGELUActivation", "FastGELUActivation", "GELUTanh", "NewGELUActivation"


class TanhGELU(nn.Module):
    """Graphs, autograd, GPUs and other types get PyTorch's function, which differs only by rounding."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _is_plain_call(input):
                return _native.activate(input, "gelu_tanh", None)
        return functional.gelu(input, approximate="tanh")


def replace_slow_gelus(model: nn.Module) -> None:
    """Replaces those that stand beside a converted linear layer, unless they have hooks."""
    for parent in list(model.modules()):
        if any(isinstance(child, QuantizedLinear) for child in parent.children()):
            for name, child in list(parent.named_children()):
                if _is_plain_gelu(child):
                    parent.register_module(name, TanhGELU().train(child.training))


def _is_plain_gelu(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    is_gelu = type(layer).__module__ == "transformers.activations" and type(layer).__name__ in _SPELLINGS
    return is_gelu and not any(hooks) and "forward" not in vars(layer)


def _is_plain_call(x: Tensor) -> bool:
    if is_traced(x) or needs_dispatch(x) or torch._C._are_functorch_transforms_active():
        return False
    return x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided and not x.is_nested
