"""AUC."""

from __future__ import annotations

from kern import _native
from kern._types import Array


def auc(predictions: Array, labels: Array, weights: Array | None = None) -> float:
    """The area under the ROC curve, with a tie as half. It is 0.5 if either label has no weight."""
    return _native.auc(predictions, labels, weights)
