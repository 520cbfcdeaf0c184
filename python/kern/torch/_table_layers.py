"""torch.nn.Embedding and torch.nn.EmbeddingBag on kern's kernels.

Each layer sends kern the calls that it can take. All others go to PyTorch's own function, which then also
raises its own errors for a wrong shape, type or device.
"""

# TorchScript cannot read annotations that `from __future__ import annotations` leaves as text.
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional

from kern.torch._library import is_exporting, is_traced
from kern.torch._table_layer_lookups import Lookup, look_up

_PLAIN = Tensor, nn.Parameter
_FLOATS = frozenset((torch.float32, torch.float16, torch.bfloat16))
_INTEGERS = frozenset((torch.int32, torch.int64))

# With fewer indices, PyTorch's whole call of an Embedding costs less than the Python around kern's. A sparse
# gradient needs more of them, since kern then speeds up only the forward.
_FEW_INDICES, _FEW_INDICES_IF_SPARSE = 64, 512


class Embedding(nn.Embedding):
    """torch.nn.Embedding, with the same arguments, state and errors, on kern's kernels.

    docs/pytorch.md lists the calls that stay with PyTorch's own code.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not is_scripting():
            if type(input) is not Tensor:
                if _is_jagged(input) and _suits_kern(self, weight, input.values()):
                    return self._nested_rows(input)
            elif not (torch.compiler.is_compiling() or torch._C._is_tracing()):  # a graph would fix the size
                if input.numel() < (_FEW_INDICES_IF_SPARSE if self.sparse else _FEW_INDICES):
                    if self.padding_idx is None and self.max_norm is None and type(weight) in _PLAIN:
                        return torch.embedding(weight, input, -1, self.scale_grad_by_freq, self.sparse)
                elif _suits_kern(self, weight, input) and not is_traced(input):
                    return _run(self, weight, input, None, None, "none", False)
        return functional.embedding(
            input,
            weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )

    def _nested_rows(self, input: Any) -> Tensor:
        rows = Embedding.forward(self, input.values())
        return torch.nested.nested_tensor_from_jagged(
            rows, input.offsets(), input.lengths(), input._ragged_idx
        )


class EmbeddingBag(nn.EmbeddingBag):
    """torch.nn.EmbeddingBag, with the same arguments, state and errors, on kern's kernels.

    A sparse gradient has each row once. docs/pytorch.md lists the calls that stay with PyTorch's own code.
    """

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weight = self.weight
        if not is_scripting():
            if type(input) is Tensor:
                pooled = self._pool(weight, input, offsets, per_sample_weights, self.include_last_offset)
            else:
                pooled = self._pool_nested(weight, input, per_sample_weights)
            if pooled is not None:
                return pooled
        return functional.embedding_bag(
            input,
            weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset and offsets is not None,  # PyTorch 2.8 would drop a matrix's last row
            self.padding_idx,
        )

    def _pool(
        self, weight: Tensor, input: Tensor, offsets: Tensor | None, weights: Tensor | None, has_end: bool
    ) -> Tensor | None:
        """Returns None for a call that is PyTorch's."""
        mode = self.mode
        if mode not in ("sum", "mean") or not _suits_kern(self, weight, input):
            return None
        if offsets is None:
            if input.ndim != 2 or input.shape[1] == 0:
                return None
        elif not (
            _is_beside(offsets, input) and offsets.dtype in _INTEGERS and offsets.ndim == input.ndim == 1
        ):
            return None
        if weights is not None:
            if not (mode == "sum" and _is_beside(weights, input)):
                return None
            if weights.dtype != weight.dtype or weights.shape != input.shape:
                return None
            weights = weights.float()
        if not is_traced(input):
            return _run(self, weight, input, offsets, weights, mode, has_end)
        # An exported or traced graph should run without kern, and an operator can return no sparse gradient.
        if (
            not torch.compiler.is_dynamo_compiling()
            or is_exporting()
            or self.sparse
            or self.max_norm is not None
        ):
            return None
        pooled: Tensor = torch.ops.kern.table_layer(
            weight, input, offsets, weights, mode, has_end, _padding(self, weight)
        )
        return pooled

    def _pool_nested(self, weight: Tensor, input: Any, weights: Any) -> Tensor | None:
        if not (_is_jagged(input) and input.ndim == 2 and input.lengths() is None):
            return None
        if weights is not None and not (_is_jagged(weights) and weights.shape == input.shape):
            return None
        return self._pool(
            weight, input.values(), input.offsets(), None if weights is None else weights.values(), True
        )


def _is_jagged(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_nested and x.layout == torch.jagged


def _is_beside(x: Tensor, input: Tensor) -> bool:
    """Whether `x` is a plain tensor on the device of `input`."""
    return type(x) in _PLAIN and (x.is_cpu if input.is_cpu else x.device == input.device)


def _suits_kern(layer: Embedding | EmbeddingBag, weight: Tensor, input: Tensor) -> bool:
    return (
        type(weight) in _PLAIN
        and (weight.is_cpu if input.is_cpu else input.is_cuda and weight.device == input.device)
        and input.dtype in _INTEGERS
        and weight.dtype in _FLOATS
        and weight.ndim == 2
        and weight.is_contiguous()
        and weight.numel() > 0
        and not (input.is_nested or layer.scale_grad_by_freq)
        and forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
    )


def _padding(layer: Embedding | EmbeddingBag, weight: Tensor) -> int | None:
    """The row that is padding. A program may have assigned any `padding_idx` since the layer was built."""
    row = layer.padding_idx
    if row is None:
        return None
    if not -weight.shape[0] <= row < weight.shape[0]:
        raise AssertionError(f"padding_idx is {row}, but there are {weight.shape[0]} embeddings")
    return row % weight.shape[0]


def _run(
    layer: Embedding | EmbeddingBag,
    weight: Tensor,
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    has_end: bool,
) -> Tensor:
    padding = None if layer.padding_idx is None else _padding(layer, weight)
    if layer.max_norm is not None:
        torch.embedding_renorm_(weight.detach(), input.contiguous(), layer.max_norm, layer.norm_type)
    if torch.is_grad_enabled() and (weight.requires_grad or (weights is not None and weights.requires_grad)):
        found: Tensor = Lookup.apply(weight, weights, (input, offsets, mode, has_end, padding, layer.sparse))  # type: ignore[no-untyped-call]
        return found
    return look_up(weight, input, offsets, weights, mode, has_end, padding)
