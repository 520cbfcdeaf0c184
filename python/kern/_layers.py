"""What a recommender needs beside its embeddings and gemm(). All arrays are float32."""

from __future__ import annotations

from typing import Literal

from kern import _native
from kern._types import Activation, Array, Kind, Outputs, PairOrder


def activate(x: Kind, activation: Activation, bias: Array | None = None, *, out: Kind | None = None) -> Kind:
    """Adds a bias along the last dimension, and applies the activation. `out` may be `x` itself."""
    return _native.activate(x, activation, bias, out)


def activate_backward(
    output: Kind,
    gradient: Array,
    activation: Literal["none", "relu"],
    *,
    bias_gradient: bool = False,
    out: Outputs[Kind] = None,
) -> tuple[Kind, Kind | None]:
    """The gradients of activate()'s `x` and, if asked for, of its bias, given that of its `output`.

    The first of `out` may be `gradient` itself.
    """
    return _native.activate_backward(output, gradient, activation, bias_gradient, out)


def interact(x: Kind, features: int, *, order: PairOrder = "lower", out: Kind | None = None) -> Kind:
    """DLRM's interaction. A row of the result is the first feature, and then the dot product of each pair.

    Args:
        x: A row for each sample, with its features side by side, as embedding_forward() gives them.
        order: "lower" is (1, 0), (2, 0), (2, 1) and so on, as in the reference DLRM. "upper" is (0, 1),
            (0, 2) and so on, as in TorchRec's.
    """
    return _native.interact(x, features, order, out)


def interact_backward(
    x: Kind, gradient: Array, features: int, *, order: PairOrder = "lower", out: Kind | None = None
) -> Kind:
    """The gradient of interact()'s `x`, from that of its result."""
    return _native.interact_backward(x, gradient, features, order, out)


def logistic_loss(
    logits: Kind, labels: Array, *, gradient: bool = False, out: Outputs[Kind] = None
) -> tuple[Kind, Kind | None]:
    """The mean cross-entropy, as torch.nn.BCEWithLogitsLoss gives it, and if asked for its gradient.

    A label outside [0, 1] is an OutOfRangeError. Without logits the loss is 0.
    """
    return _native.logistic_loss(logits, labels, gradient, out)


def sigmoid(logits: Kind, *, out: Kind | None = None) -> Kind:
    """The probabilities that logistic_loss() takes the logits for."""
    return _native.sigmoid(logits, out)
