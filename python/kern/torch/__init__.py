"""PyTorch modules over kern's embeddings, quantized layers and observers. See docs/pytorch.md."""

from kern.torch._embedding import EmbeddingBags
from kern.torch._schedule import FusedOptimizer

__all__ = ["EmbeddingBags", "FusedOptimizer"]
