"""The quantized tables that convert() puts in the place of torch.nn.Embedding and torch.nn.EmbeddingBag."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kern._types import Device, Pooling, RowFormat
from kern.torch._checks import require_type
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
        rows = torch.arange(self.num_embeddings, device=self.weights[0].device)[:, None]
        return self._look_up(rows).to(self._like.dtype)

    def _look_up(
        self, indices: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        return super().forward(indices, offsets, weights)


class QuantizedEmbedding(_OneTable):
    def __init__(self, module: nn.Embedding, format: RowFormat, range: Range, device: Device | None) -> None:
        super().__init__(module, "none", format, range, device)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        require_type("input", input, Tensor)
        rows = self._look_up(input.reshape(-1))
        return rows.view(*input.shape, self.embedding_dim).to(self._like.dtype)


class QuantizedEmbeddingBag(_OneTable):
    def __init__(
        self, module: nn.EmbeddingBag, format: RowFormat, range: Range, device: Device | None
    ) -> None:
        # PyTorch's mean does not count padding and kern's does, so that mean starts as a sum.
        is_plain_mean = module.mode == "mean" and module.padding_idx is None
        super().__init__(module, "mean" if is_plain_mean else "sum", format, range, device)
        self.mode = module.mode
        self.include_last_offset = module.include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        check_batch(input, offsets, per_sample_weights)
        if offsets is not None and not self.include_last_offset:
            offsets = nn.functional.pad(offsets, (0, 1), value=input.shape[0])
        if self.padding_idx is None:
            return self._look_up(input, offsets, per_sample_weights).to(self._like.dtype)
        is_padding = input == self.padding_idx
        pooled = self._look_up(input.masked_fill(is_padding, -1), offsets, per_sample_weights)
        if self.mode == "mean":
            pooled = pooled / _count_by_bag(~is_padding, offsets).clamp(min=1)[:, None]
        return pooled.to(self._like.dtype)


def _count_by_bag(flags: Tensor, offsets: Tensor | None) -> Tensor:
    if offsets is None:
        return flags.sum(1)
    return nn.functional.pad(flags.cumsum(0), (1, 0))[offsets].diff()
