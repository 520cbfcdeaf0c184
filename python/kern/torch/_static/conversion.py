"""convert() with calibration: it checks the options, runs the stages, and reports on the layers."""

from __future__ import annotations

import copy
import dataclasses
import importlib.util
import itertools
import operator
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from kern._types import Device
from kern.torch._convertible import layers_of, weights_of
from kern.torch._replace import Options, replace_layers
from kern.torch._report import ConversionReport
from kern.torch._static.bias_correction import BiasCorrection
from kern.torch._static.calls import Call, Signature, Sizes, calls_in
from kern.torch._static.choice import Ask, Choice
from kern.torch._static.model import CalibratedModel
from kern.torch._static.outlines import with_keys_reversed
from kern.torch._static.plan import Layer, make_plan
from kern.torch._static.results import agree, copies_of, results_of, results_or_none
from kern.torch._static.stored_graph import store_graph
from kern.torch._static.weights import Weights, pack_weights

_OLDEST_PYTORCH = "2.11"  # that torchao's PT2E flow runs on

# A result whose error is this share of its size has lost much of its meaning.
_ALARMING_ERROR = 0.5


def convert_statically(
    model: nn.Module,
    calibration: Iterable[Any],
    options: Options,
    ask: Ask,
    *,
    inplace: bool,
    device: Device | None,
    shows_progress: Callable[[int], bool],
) -> tuple[CalibratedModel, ConversionReport]:
    """`shows_progress` takes the number of the model's weights."""
    _check_options(model, options, inplace, device)
    calls = calls_in(calibration)
    _require_torchao()
    if (first := next(calls, None)) is None:
        raise ValueError("calibration has no batches. If it is a generator, it may have been used up before")
    calls = itertools.chain([first], calls)
    if shows_progress(sum(weight.numel() for _, layer in layers_of(model) for weight in weights_of(layer))):
        from tqdm.auto import tqdm  # type: ignore[import-untyped]

        total = operator.length_hint(calibration) or None
        calls = iter(tqdm(calls, total=total, desc="Calibrating", unit=" batches"))
    # The result can then be loaded into, wherever it was made, and the graph has the model's own types.
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        choice = Choice(model, _copy_for_inference(model), ask)
        inner = replace_layers(choice.copy, dict.fromkeys(choice.without_calibration(), options))
        result = _calibrated(inner, choice, first, calls)
    if hasattr(model, "config"):
        result.config = inner.config
    return result, choice.report(result.network)


def _check_options(model: nn.Module, options: Options, inplace: bool, device: Device | None) -> None:
    if inplace:
        raise ValueError(
            "calibration makes a new module and leaves the model as it is: drop inplace=True, and use what "
            "convert() returns"
        )
    if (options.dtype, options.bits, options.group_size) != (torch.int8, 8, None):
        raise ValueError(
            "calibration gives int8 weights of 8 bits, and takes no other dtype, bits or group_size"
        )
    if isinstance(model, CalibratedModel):
        raise TypeError("the model is calibrated already: convert the float model again")
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError(
            "calibration cannot read TorchScript: give the model as it was before script() or trace()"
        )
    places = {tensor.device.type for tensor in (*model.parameters(), *model.buffers())}
    if "meta" in places:
        raise ValueError("calibration runs the model, and so needs weights that are not on the meta device")
    if device is None and places - {"cpu"}:
        raise ValueError("a calibrated model is for the CPU: give device='cpu', and batches that are there")
    if device is not None and torch.device(device).type != "cpu":
        raise ValueError(f"a calibrated model is for the CPU, not for the device {device!r}")


def _require_torchao() -> None:
    if torch.__version__ < f"{_OLDEST_PYTORCH}.0.dev0" or importlib.util.find_spec("torchao") is None:
        raise ImportError(
            f"calibration needs torchao, and PyTorch {_OLDEST_PYTORCH} or later: pip install torchao. "
            "convert() without calibration needs neither"
        )


def _copy_for_inference(model: nn.Module) -> nn.Module:
    # deepcopy() refuses a computed tensor, such as the `weight` that the old weight_norm() leaves.
    attributes = (value for module in model.modules() for value in vars(module).values())
    memo: dict[int, Any] = {id(x): x.detach() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    result = copy.deepcopy(model, memo)
    result.cpu()
    result.eval()  # which returns None if the model's own train() does
    for module in result.modules():
        if isinstance(module, nn.TransformerEncoder):  # whose shortcut, unlike its graph, zeroes the padding
            module.use_nested_tensor = False
    return result


def _calibrated(model: nn.Module, choice: Choice, first: Call, calls: Iterator[Call]) -> CalibratedModel:
    # These take seconds to import, and the last imports torchao.
    from kern.torch._static.capture import FlatModel, capture
    from kern.torch._static.lowering import lower
    from kern.torch._static.quantizer import calibrate

    signature = Signature.of(model, first)
    flat, example = FlatModel(model, signature, first), copies_of(signature.tensors_of(first))
    if not all(tensor.numel() for tensor in example[:1]):
        raise ValueError("calibration batch 0 is empty")
    try:
        expected = results_of(flat, example)
    except Exception as error:
        error.add_note("while calling the float model on calibration batch 0")
        raise
    captured = capture(flat, example, expected)
    if _ignores_key_order(model, signature, first, expected):
        signature = dataclasses.replace(signature, takes_any_key_order=True)
    plan = make_plan(captured.module.graph, choice.accepts)
    packed = _pack_all(plan.layers.values(), choice)
    corrections = {node: BiasCorrection(node, weights) for node, weights in packed.items()}
    watchers = {node: correction.observe for node, correction in corrections.items()}
    batches = map(copies_of, _tensors_of(calls, signature, captured.sizes))
    quantized = calibrate(captured.module, plan, batches, watchers)
    weights = {node: correction.corrected() for node, correction in corrections.items()}
    graph = lower(quantized, plan, weights, choice.names)
    _warn_if_far(results_of(graph, example), expected)
    parts = {"signature": vars(signature), "sizes": captured.sizes.conditions, "output": captured.output}
    dtype = next((x.dtype for x in model.parameters() if x.is_floating_point()), torch.float32)
    return CalibratedModel({"graph": store_graph(graph), **parts}, dtype)


def _ignores_key_order(
    model: nn.Module, signature: Signature, call: Call, expected: Sequence[Tensor]
) -> bool:
    """Whether the call has dicts that the model reads by key. A loop over one may rely on its order."""
    from kern.torch._static.capture import FlatModel

    inputs = {name: with_keys_reversed(outline) for name, outline in signature.inputs.items()}
    if inputs == signature.inputs:
        return False
    backwards = dataclasses.replace(signature, inputs=inputs, takes_any_key_order=True)
    return agree(results_or_none(FlatModel(model, backwards, call), backwards.tensors_of(call)), expected)


def _pack_all(layers: Iterable[Layer], choice: Choice) -> dict[fx.Node, Weights]:
    """A layer that the model calls several times keeps one copy of its weights."""
    weights, known = {}, dict[Hashable, Weights]()
    for layer in layers:
        key = tuple(
            str((node.target, node.args[1:], node.kwargs)) for node in (layer.node, layer.norm) if node
        )
        try:
            weights[layer.node] = known[key] = known.get(key) or pack_weights(layer)
        except ValueError as error:
            error.add_note(f"while converting the layer {choice.names[layer.node]!r}")
            raise
    return weights


def _tensors_of(calls: Iterable[Call], signature: Signature, sizes: Sizes) -> Iterator[Sequence[Tensor]]:
    for number, call in enumerate(calls):
        try:
            tensors = signature.tensors_of(call)
            sizes.require(tensors, signature.tensor_names)
        except (TypeError, ValueError) as error:
            error.add_note(f"in calibration batch {number}, which must be like batch 0")
            raise
        yield tensors


def _warn_if_far(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Some models have layers whose values no single range of 256 codes can hold."""
    for ours, exact in zip(found, expected, strict=True):
        if exact.is_floating_point() and ours.shape == exact.shape:
            error = float((ours.double() - exact).norm() / exact.double().norm())
            if error > _ALARMING_ERROR:
                warnings.warn(
                    f"on calibration batch 0, the calibrated model's error is {error:.0%} of the size of the "
                    "float model's result: leave its sensitive layers in float with `where`, or convert it "
                    "without calibration",
                    RuntimeWarning,
                    stacklevel=5,
                )
                return
