"""PyTorch modules over kern's embeddings, quantized layers and observers. See docs/pytorch.md."""

import torch as _torch

if _torch.__version__ < "2.8.0.dev0":  # PyTorch's string compares as a version
    raise ImportError(f"kern.torch needs PyTorch 2.8 or later, not {_torch.__version__}")

from kern._cache import CacheInfo
from kern.torch import functional
from kern.torch._conv import QuantizedConv
from kern.torch._convert import convert
from kern.torch._embedding import EmbeddingBags
from kern.torch._linear import QuantizedLinear
from kern.torch._observer import Observer
from kern.torch._optimizer import FusedOptimizer
from kern.torch._pretrained import enable_from_pretrained
from kern.torch._quantized import QuantizedEmbeddingBags
from kern.torch._report import ConversionReport, FloatLayer, FloatLayersWarning
from kern.torch._static.model import CalibratedModel
from kern.torch._table_layers import Embedding, EmbeddingBag

__all__ = [
    "CacheInfo",
    "CalibratedModel",
    "ConversionReport",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBags",
    "FloatLayer",
    "FloatLayersWarning",
    "FusedOptimizer",
    "Observer",
    "QuantizedConv",
    "QuantizedEmbeddingBags",
    "QuantizedLinear",
    "convert",
    "enable_from_pretrained",
    "functional",
]

# Pickles then name the public place, and survive a move of the private one.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
