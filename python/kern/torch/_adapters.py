"""The quantized tables that convert() puts in the place of torch.nn.Embedding and torch.nn.EmbeddingBag."""

# TorchScript cannot read annotations of attributes that `from __future__ import annotations` leaves as text.
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern._types import Device, Pooling, RowFormat
from kern.torch import _memory
from kern.torch._adapter_lookups import embedding, embedding_bag
from kern.torch._checks import require_type
from kern.torch._library import is_traced
from kern.torch._lookup import check_batch
from kern.torch._quantized import QuantizedEmbeddingBags, Range, needs_gradient, pack_into
from kern.torch._read_only import read_only_in_graph
from kern.torch._stand_in import (
    as_fx_node,
    computed_attribute,
    is_fx_root,
    rebased,
    refuse_assignment,
    take_floats,
)
from kern.torch._state import Report, as_tensor, tripwire
from kern.torch._table_layers import Embedding


class _OneTable(QuantizedEmbeddingBags):
    _like: Tensor  # has the type of the results, so that Module.half() changes that
    range = "min_max"

    def __init__(
        self,
        module: nn.Embedding | nn.EmbeddingBag,
        pooling: Pooling,
        format: RowFormat,
        range: Range,
        device: "Device | None",
    ) -> None:
        weight = module.weight.detach()
        self.num_embeddings, self.embedding_dim = shape = weight.shape[0], weight.shape[1]
        super().__init__([shape], format, pooling=pooling, device=weight.device if device is None else device)
        self.padding_idx, self.range = module.padding_idx, range
        self.register_buffer("_like", weight.new_empty(0, device=device), persistent=False)
        self._pack([weight], range)
        self.train(module.training)

    @property
    def weight(self) -> Tensor:
        """The table in the model's float type. It is expanded only when its values are read."""
        if not is_scripting():
            table, dtype = self._table(), self._like.dtype
            compute = partial(_expanded, table, self.format, self.embedding_dim, dtype)
            return computed_attribute(self, "weight", compute, self.tables[0], dtype, table)
        return read_only_in_graph(_expanded(self._table(), self.format, self.embedding_dim, self._like.dtype))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_assignment(self, name, value)
        else:
            super().__setattr__(name, value)

    def _table(self) -> Tensor:
        table: Tensor = getattr(self.weights, "0")
        return table

    def _rows(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if not is_traced(input):
                return embedding(self._table(), self.format, self.embedding_dim, input).to(self._like.dtype)
        rows: Tensor = torch.ops.kern.embedding(self._table(), self.format, self.embedding_dim, input)
        return rows.to(self._like.dtype)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        nn.Module._save_to_state_dict(self, destination, prefix, keep_vars)
        destination[prefix + "weight"] = tripwire()

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Takes the float layer's state too, and converts it."""
        if (saved := take_floats(state_dict, prefix + "weight", report)) is not None:
            if saved.shape != self.tables[0]:
                report.errors.append(
                    f"size mismatch for {prefix}weight: it has {tuple(saved.shape)}, not {self.tables[0]}"
                )
                return
            packed = state_dict[prefix + "weights.0"] = _memory.zeros(
                self._table().shape, torch.uint8, saved.device
            )
            pack_into(packed, saved, self.format, cast(Range, self.range))
            state_dict[prefix + "format"] = as_tensor(self.format.encode())
        super()._load(state_dict, prefix, assign, report)
        if assign and isinstance(table := state_dict.get(prefix + "weights.0"), Tensor):
            self._like = self._like.new_empty(0, device=table.device)


def _expanded(table: Tensor, format: str, dim: int, dtype: torch.dtype) -> Tensor:
    rows: Tensor = torch.ops.kern.embedding(
        table, format, dim, torch.arange(table.shape[0], device=table.device)
    )
    return rows.to(dtype)


class QuantizedEmbedding(_OneTable):
    def __init__(
        self, module: nn.Embedding, format: RowFormat, range: Range, device: "Device | None"
    ) -> None:
        super().__init__(module, "none", format, range, device)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                return self._rows(input) if is_fx_root(self, input) else as_fx_node(self, input)
            require_type("input", input, Tensor)
            if input.is_nested:
                return self._nested_rows(input)
        return self._rows(input)

    def _nested_rows(self, input: Any) -> Tensor:
        if input.layout != torch.jagged:
            return torch.nested.as_nested_tensor([self._rows(ids) for ids in input.unbind()])
        rows = self._rows(input.values())
        return torch.nested.nested_tensor_from_jagged(
            rows, input.offsets(), input.lengths(), input._ragged_idx
        )


class _EmbeddingBase(QuantizedEmbedding, nn.Embedding):  # type: ignore[override]
    """Takes the place of nn.Embedding below a subclass of it."""


def converted_embedding(
    module: nn.Embedding, format: RowFormat, range: Range, device: "Device | None"
) -> QuantizedEmbedding:
    """A subclass of nn.Embedding keeps its methods and its buffers. It may only read its table."""
    new = QuantizedEmbedding(module, format, range, device)
    if type(module) not in (nn.Embedding, Embedding):
        new.__class__ = rebased(type(module), _EmbeddingBase)  # type: ignore[arg-type]
        for name, buffer in module.named_buffers(recurse=False):
            new.register_buffer(name, buffer.clone(), name not in module._non_persistent_buffers_set)
    return new


class QuantizedEmbeddingBag(_OneTable):
    def __init__(
        self, module: nn.EmbeddingBag, format: RowFormat, range: Range, device: "Device | None"
    ) -> None:
        super().__init__(module, "mean" if module.mode == "mean" else "sum", format, range, device)
        self.mode = module.mode
        self.include_last_offset = module.include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                if is_fx_root(self, input):
                    return self._pool(input, offsets, per_sample_weights, self.include_last_offset)
                return as_fx_node(self, input, offsets, per_sample_weights)
            check_batch(input, offsets, None)
            if per_sample_weights is not None:
                self._check_weights(per_sample_weights)
            if input.is_nested:
                return self._pool_jagged(input, per_sample_weights)
        return self._pool(input, offsets, per_sample_weights, self.include_last_offset)

    def _check_weights(self, weights: Tensor) -> None:
        require_type("per_sample_weights", weights, Tensor)
        dtype = self._like.dtype
        if weights.dtype != dtype and self.mode == "sum":  # other modes take no weights of any type
            raise RuntimeError(f"per_sample_weights must be {dtype}, as the layer is, not {weights.dtype}")

    def _pool_jagged(self, input: Any, weights: Any) -> Tensor:
        if input.layout != torch.jagged or input.dim() != 2:
            raise ValueError("a nested input must have the jagged layout, and 2 dimensions")
        if weights is not None and weights.shape != input.shape:
            raise ValueError("per_sample_weights must be nested with the same offsets as the input")
        input = input.contiguous()  # closes any gaps between the bags
        return self._pool(
            input.values(), input.offsets(), None if weights is None else weights.contiguous().values(), True
        )

    def _pool(self, input: Tensor, offsets: Tensor | None, weights: Tensor | None, has_end: bool) -> Tensor:
        table, format, dim = self._table(), self.format, self.embedding_dim
        if not is_scripting():
            if not (is_traced(input) or needs_gradient(weights)):
                pooled = embedding_bag(
                    table, format, dim, input, offsets, weights, self.mode, has_end, self.padding_idx
                )
                return pooled.to(self._like.dtype)
        result: Tensor = torch.ops.kern.embedding_bag(
            table, format, dim, input, offsets, weights, self.mode, has_end, self.padding_idx
        )
        return result.to(self._like.dtype)
