"""What the arguments of FBGEMM's training tables mean in kern's terms."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

import torch

from kern._embedding import Optimizer
from kern.fbgemm._types import EmbOptimType, SparseType, WeightDecayMode

_KINDS: dict[EmbOptimType, Any] = {
    EmbOptimType.EXACT_SGD: "sgd",
    EmbOptimType.EXACT_ADAGRAD: "adagrad",
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: "rowwise_adagrad",
    EmbOptimType.ADAM: "adam",
    EmbOptimType.PARTIAL_ROWWISE_ADAM: "partial_rowwise_adam",
    EmbOptimType.LAMB: "lamb",
    EmbOptimType.PARTIAL_ROWWISE_LAMB: "partial_rowwise_lamb",
    EmbOptimType.LARS_SGD: "lars",
}
_FLOATS = (SparseType.FP32, SparseType.FP16, SparseType.BF16)
_DECAY_MODES = (WeightDecayMode.NONE, WeightDecayMode.L2, WeightDecayMode.DECOUPLE)

# FBGEMM's default. Its identity tells it from a 0.9 that the caller gave.
DEFAULT_MOMENTUM = 0.9


def refuse(**is_asked_for: object) -> None:
    """Raises for the first option whose value is true."""
    for name, value in is_asked_for.items():
        if value:
            raise NotImplementedError(f"kern's embedding tables do not have the option {name}")


def require_among(name: str, value: Any, choices: Any) -> None:
    if value not in choices:
        names = ", ".join(choice.name for choice in choices)
        raise NotImplementedError(f"kern has no {name}={getattr(value, 'name', value)}, only {names}")


def float_dtype(name: str, precision: SparseType) -> torch.dtype:
    require_among(name, precision, _FLOATS)
    return precision.as_dtype()


@dataclass(frozen=True, kw_only=True)
class OptimizerArgs:
    """The optimizer's settings, under FBGEMM's names."""

    optimizer: EmbOptimType
    stochastic_rounding: bool
    gradient_clipping: bool
    max_gradient: float
    eps: float
    beta1: float
    beta2: float
    weight_decay: float
    weight_decay_mode: WeightDecayMode
    eta: float
    momentum: float

    def for_kern(self) -> Optimizer:
        require_among("optimizer", self.optimizer, _KINDS)
        require_among("weight_decay_mode", self.weight_decay_mode, _DECAY_MODES)
        kind, decay = _KINDS[self.optimizer], self._decay()
        if self.weight_decay and decay == WeightDecayMode.NONE:
            self._warn_of_no_effect(
                "weight_decay",
                "the Adams, the LAMBs and LARS decay, and so does row-wise Adagrad with a weight_decay_mode",
            )
        return Optimizer(
            kind,
            decay="decoupled" if decay == WeightDecayMode.DECOUPLE else "l2",
            weight_decay=0.0 if decay == WeightDecayMode.NONE else self.weight_decay,
            epsilon=self.eps,
            beta1=self.momentum if kind == "lars" else self.beta1,
            beta2=self.beta2,
            trust=self.eta,
            max_gradient=self.max_gradient if self.gradient_clipping else math.inf,
            rounding="stochastic" if self.stochastic_rounding else "nearest",
        )

    def warn_of_unused(self) -> None:
        """Reports the other arguments that were given and do not act. Only the constructor takes them."""
        if (
            self.optimizer == EmbOptimType.EXACT_SGD
            and self.momentum
            and self.momentum is not DEFAULT_MOMENTUM
        ):
            self._warn_of_no_effect("momentum", "only LARS has it")
        if self.max_gradient != 1 and not self.gradient_clipping:
            self._warn_of_no_effect("max_gradient", "it needs gradient_clipping=True")

    def _warn_of_no_effect(self, name: str, advice: str) -> None:
        warnings.warn(
            f"{name}={getattr(self, name)} has no effect under {self.optimizer.name}, as in FBGEMM: {advice}",
            RuntimeWarning,
            stacklevel=4,
        )

    def _decay(self) -> WeightDecayMode:
        """Only row-wise Adagrad reads `weight_decay_mode`. Each other optimizer has one way to decay."""
        match self.optimizer:
            case EmbOptimType.EXACT_ROWWISE_ADAGRAD:
                return self.weight_decay_mode
            case EmbOptimType.EXACT_SGD | EmbOptimType.EXACT_ADAGRAD:
                return WeightDecayMode.NONE
            case EmbOptimType.LARS_SGD:
                return WeightDecayMode.L2
        return WeightDecayMode.DECOUPLE
