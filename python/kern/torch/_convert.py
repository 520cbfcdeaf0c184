"""Converting a float model for inference."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from kern._types import Device, RowFormat
from kern.torch._checks import require_type
from kern.torch._conv1d import is_conv1d
from kern.torch._convertible import TABLES, layers_of, weights_of, why_left, why_not_worthwhile
from kern.torch._embedding import EmbeddingBags
from kern.torch._linear import QuantizedLinear
from kern.torch._pretrained import record_conversion
from kern.torch._quantized import Range
from kern.torch._replace import Options, replace_layers
from kern.torch._report import ConversionReport, FloatLayer, FloatLayersWarning
from kern.torch._stand_in import Composite
from kern.torch._static.conversion import convert_statically

Where = Callable[[str, nn.Module], bool]

LARGE_MODEL_WEIGHTS = 100_000_000


def convert(
    model: nn.Module,
    *,
    calibration: Iterable[Any] | None = None,
    format: RowFormat = "q8",
    range: Range = "min_max",
    dtype: torch.dtype = torch.int8,
    bits: int = 8,
    group_size: int | None = None,
    where: Callable[[str, nn.Module], bool] | None = None,
    inplace: bool = False,
    device: Device | None = None,
    report: Callable[[ConversionReport], object] | None = None,
    progress: bool | None = None,
) -> nn.Module:
    """A model that is called as before, with quantized convolutions, tables and other layers of weights.

    A layer that could behave differently, such as a subclass or one with hooks, is left as it is.
    docs/convert.md is the guide.

    Args:
        calibration: Typical batches, each a tensor, a tuple of arguments or a dict of keywords. With them the
            result is a CalibratedModel, whose activations stay in 8 bits: see docs/calibration.md.
        format, range: Of tables, as in kern.pack_rows().
        dtype, bits, group_size: Of all other weights, as in QuantizedLinear.from_weights(). With 4 bits, the
            model's head keeps 8. Convolutions always get 8 bits, and with a float `dtype` stay as they are.
        where: Takes a layer's name in `model.named_modules()` and the layer, and says whether to convert it.
        inplace: Replaces the layers in `model`, and not in a copy.
        device: Where the result goes. By default each layer stays where it is.
        report: Is called with what was converted and what was left. Without it, a FloatLayersWarning tells of
            weights that stayed in float, unless `where` declined them.
        progress: Whether to show a bar on stderr. By default a model gets one from 100 million weights.
    """
    holds_model = isinstance(getattr(model, "model", None), nn.Module)  # as a pipeline of Transformers' does
    require_type("model", model, nn.Module, ": convert its attribute `model`" if holds_model else "")
    for name, function in ("where", where), ("report", report):
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function or None, not {type(function).__name__}")
    options = Options(format, range, dtype, bits, group_size)
    if calibration is not None:
        ask = partial(_ask, where or (lambda name, layer: True))
        shows_progress = partial(_shows_progress, progress)
        calibrated, outcome = convert_statically(
            model, calibration, options, ask, inplace=inplace, device=device, shows_progress=shows_progress
        )
        _tell(outcome, report)
        return calibrated

    chosen, left = _choose(model, dtype, where)
    heads = _heads(model) if bits < 8 else set()
    if bits < 8 and not chosen and not any(layer.declined for layer in left):
        _refuse_other_bits(model, heads, bits)
    for_head = dataclasses.replace(options, bits=8, group_size=None)
    plan = {name: for_head if layer in heads else options for name, layer in chosen.items()}
    outcome = ConversionReport(tuple(chosen), tuple(name for name in plan if plan[name] is for_head), left)

    with _progress_bar(chosen, progress) as advance:
        result = replace_layers(model, plan, inplace=inplace, device=device, on_converted=advance)
    record_conversion(result)
    _tell(outcome, report)
    return result


def _tell(outcome: ConversionReport, report: Callable[[ConversionReport], object] | None) -> None:
    if report is not None:
        report(outcome)
    elif not all(layer.declined for layer in outcome.left):
        warnings.warn(f"convert() {outcome}", FloatLayersWarning, stacklevel=3)


def _choose(
    model: nn.Module, dtype: torch.dtype, where: Where | None
) -> tuple[dict[str, nn.Module], tuple[FloatLayer, ...]]:
    """The layers to convert, by name, and those that keep float weights."""
    chosen, left, counted = {}, [], dict[int, torch.Tensor]()
    for name, layer in layers_of(model):
        reason, declined = why_left(layer, dtype) or why_not_worthwhile(layer), False
        if reason is None and where is not None:
            reason, declined = _ask(where, name, layer)
        if reason is None:
            chosen[name] = layer
        elif weights := {id(weight): weight for weight in weights_of(layer) if weight.numel()}:
            size = sum(weights[key].numel() * weights[key].element_size() for key in weights.keys() - counted)
            counted |= weights
            left.append(FloatLayer(name, reason, size, declined))
    return chosen, tuple(left)


def _ask(where: Where, name: str, layer: nn.Module) -> tuple[str | None, bool]:
    """The reason to leave a layer, if there is one, and whether that is the caller's wish."""
    try:
        return (None, False) if where(name, layer) else ("`where` declined it", True)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        # A function that was written for linear layers and tables may fail on any other kind: there
        # `layer.in_features` is missing, and `layer.weight` is missing or is no matrix.
        if isinstance(layer, (nn.Linear, *TABLES, EmbeddingBags)):
            raise
        return f"`where` could not judge it: {error}", False


def _heads(model: nn.Module) -> set[nn.Module]:
    """The linear layers that give the model's output, whose errors no later layer averages out."""
    parts = {part for layer in model.modules() if isinstance(layer, Composite) for part in layer.modules()}
    inner = [layer for _, layer in layers_of(model) if layer is not model and layer not in parts]
    linears = [x for x in inner if isinstance(x, nn.Linear | QuantizedLinear) or is_conv1d(x)]
    named = [getattr(type(x), "get_output_embeddings", lambda _: None)(x) for x in model.modules()]
    tables = {id(weight) for x in inner if isinstance(x, TABLES) for weight in weights_of(x)}
    heads = {x for x in linears if x in named or not tables.isdisjoint(map(id, weights_of(x)))}
    return heads or set(linears[-1:])


def _refuse_other_bits(model: nn.Module, heads: set[nn.Module], bits: int) -> None:
    """Raises if a model with nothing left to convert has linear layers, none of which has `bits`."""
    found = {x.bits for x in model.modules() if isinstance(x, QuantizedLinear) and x not in heads}
    if found and bits not in found:
        raise ValueError(
            f"bits={bits} would change nothing, because the model's layers are converted already: convert "
            "the float model instead"
        )


def _shows_progress(is_wanted: bool | None, weights: int) -> bool:
    return weights >= LARGE_MODEL_WEIGHTS if is_wanted is None else is_wanted


@contextmanager
def _progress_bar(
    layers: Mapping[str, nn.Module], is_wanted: bool | None
) -> Iterator[Callable[[str], object]]:
    """Gives the function to call with the name of each layer that is done."""
    counts = {name: sum(w.numel() for w in weights_of(x) if not w.is_meta) for name, x in layers.items()}
    total = sum(counts.values())
    if not _shows_progress(is_wanted, total):
        yield lambda name: None
        return
    from tqdm.auto import tqdm  # type: ignore[import-untyped]

    with tqdm(total=total, desc="Converting", unit=" weights", unit_scale=True) as bar:
        yield lambda name: bar.update(counts[name])
