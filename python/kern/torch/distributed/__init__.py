"""Embedding tables that are spread over the ranks of a torch.distributed process group."""

from kern.torch.distributed._module import ShardedEmbeddingBags

__all__ = ["ShardedEmbeddingBags"]

ShardedEmbeddingBags.__module__ = __name__
