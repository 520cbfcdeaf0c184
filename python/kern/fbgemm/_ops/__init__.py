"""Importing this package defines the operators of torch.ops.fbgemm."""

from kern.fbgemm._ops import index, interim, jagged, permute, pooled, quantize

__all__ = ["index", "interim", "jagged", "permute", "pooled", "quantize"]
