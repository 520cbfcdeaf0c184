"""The quantized tables that convert() puts in the place of torch.nn.Embedding and torch.nn.EmbeddingBag."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kern._types import Device, Pooling, RowFormat
from kern.torch._adapter_lookups import embedding, embedding_bag
from kern.torch._checks import require_type
from kern.torch._library import is_traced
from kern.torch._lookup import check_batch
from kern.torch._quantized import QuantizedEmbeddingBags, Range


class _OneTable(QuantizedEmbeddingBags):
    _like: Tensor  # has the type of the results, so that Module.half() changes that

    def __init__(
        self,
        module: nn.Embedding | nn.EmbeddingBag,
        pooling: Pooling,
        format: RowFormat,
        range: Range,
        device: Device | None,
    ) -> None:
        weight = module.weight.detach()
        self.num_embeddings, self.embedding_dim = shape = weight.shape[0], weight.shape[1]
        super().__init__([shape], format, pooling=pooling, device=weight.device if device is None else device)
        self.padding_idx = module.padding_idx
        self.register_buffer("_like", weight.new_empty(0, device=device), persistent=False)
        self._pack([weight], range)
        self.train(module.training)

    @property
    def weight(self) -> Tensor:
        """A float copy, for a parent that reads its layer's table."""
        return self._rows(torch.arange(self.num_embeddings, device=self.weights[0].device))

    def _rows(self, input: Tensor) -> Tensor:
        look_up = torch.ops.kern.embedding if is_traced(input) else embedding
        rows: Tensor = look_up(self.weights[0], self.format, self.embedding_dim, input)
        return rows.to(self._like.dtype)


class QuantizedEmbedding(_OneTable):
    def __init__(self, module: nn.Embedding, format: RowFormat, range: Range, device: Device | None) -> None:
        super().__init__(module, "none", format, range, device)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        require_type("input", input, Tensor)
        return self._rows(input)


class QuantizedEmbeddingBag(_OneTable):
    def __init__(
        self, module: nn.EmbeddingBag, format: RowFormat, range: Range, device: Device | None
    ) -> None:
        super().__init__(module, "mean" if module.mode == "mean" else "sum", format, range, device)
        self.mode = module.mode
        self.include_last_offset = module.include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        check_batch(input, offsets, None)
        dtype, weights = self._like.dtype, per_sample_weights
        if weights is not None:
            require_type("per_sample_weights", weights, Tensor)
            if weights.dtype != dtype and self.mode == "sum":  # other modes take no weights of any type
                raise RuntimeError(
                    f"per_sample_weights must be {dtype}, as the layer is, not {weights.dtype}"
                )
            weights = weights.float()
        look_up = torch.ops.kern.embedding_bag if is_traced(input) else embedding_bag
        table = self.weights[0], self.format, self.embedding_dim
        pooled: Tensor = look_up(
            *table, input, offsets, weights, self.mode, self.include_last_offset, self.padding_idx
        )
        return pooled.to(dtype)
