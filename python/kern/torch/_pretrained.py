"""Saving and loading converted models of Hugging Face's Transformers."""

from __future__ import annotations

from torch import nn


def record_conversion(model: nn.Module) -> None:
    """Notes which layers are converted, and how, in the config of each Transformers model inside `model`.

    convert() calls it on its result. It finds the converted layers by itself, and ignores other models.
    """
