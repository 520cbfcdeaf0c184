"""Importing this package defines the operators of torch.ops.fbgemm."""

from kern.fbgemm._ops import (
    bucketize,
    ids,
    index,
    jagged,
    pooled,
    quantize,
    regroup,
    rows,
    segments,
    serving,
    small_floats,
)

__all__ = [
    "bucketize",
    "ids",
    "index",
    "jagged",
    "pooled",
    "quantize",
    "regroup",
    "rows",
    "segments",
    "serving",
    "small_floats",
]
