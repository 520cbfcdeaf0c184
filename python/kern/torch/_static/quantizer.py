"""Calibrating a planned graph through torchao's PT2E flow. No other module of kern's imports torchao."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
)

from kern._quantize import min_max
from kern.torch._observer import Observer
from kern.torch._static.nodes import first_input
from kern.torch._static.plan import Plan

_ACTIVATIONS = QuantizationSpec(
    torch.uint8, Observer.with_args(kind="histogram"), 0, 255, torch.per_tensor_affine
)


class PlanQuantizer(Quantizer):  # type: ignore[misc]
    """Asks for codes where the plan has them. Weights need no data, so weights.py rounds those."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan

    def annotate(self, model: fx.GraphModule) -> fx.GraphModule:
        plan, groups = self.plan, _groups_sharing_qparams(self.plan)
        first_places: dict[fx.Node, object] = {}

        def spec(value: fx.Node, place: object) -> Any:
            first = first_places.setdefault(groups.get(value, value), place)
            return _ACTIVATIONS if first is place else SharedQuantizationSpec(first)

        for node in model.graph.nodes:
            inputs = [first_input(node)] if node in plan.layers else plan.moves.get(node, [])
            # A move rounds floats to its own range, which is not for the other readers of those floats.
            of_floats = {
                x: spec(node if node in plan.moves else x, (x, node))
                for x in dict.fromkeys(inputs)
                if x not in plan.in_codes
            }
            if of_floats or node in plan.in_codes:
                node.meta["quantization_annotation"] = QuantizationAnnotation(
                    of_floats,
                    spec(node, node) if node in plan.in_codes else None,
                    allow_implicit_sharing=False,
                    _annotated=True,
                )
        return model

    def validate(self, model: fx.GraphModule) -> None:
        pass


def _groups_sharing_qparams(plan: Plan) -> dict[fx.Node, fx.Node]:
    """For the codes that go into a move or come out of one, the node that stands for its group."""
    groups: dict[fx.Node, fx.Node] = {}
    for node, inputs in plan.moves.items():
        codes = [x for x in inputs if x in plan.in_codes]
        merged = {groups.get(x, x) for x in codes}
        groups |= {member: node for member, group in groups.items() if group in merged}
        groups |= dict.fromkeys([node, *codes], node)
    return groups


def calibrate(
    module: fx.GraphModule,
    plan: Plan,
    batches: Iterable[Sequence[Tensor]],
    watchers: Mapping[fx.Node, Callable[[Tensor], None]],
) -> fx.GraphModule:
    """Gives the graph with a quantize and a dequantize node around each result that becomes codes.

    Each of `watchers` is shown the first argument of its node, for every batch.
    """
    prepared = prepare_pt2e(module, PlanQuantizer(plan))
    for observer in prepared.modules():
        if isinstance(observer, Observer):
            observer.register_forward_pre_hook(_require_finite)
    runner = _WatchingInterpreter(prepared, watchers)
    for number, tensors in enumerate(batches):
        try:
            runner.run(*tensors)
        except Exception as error:
            error.add_note(f"in calibration batch {number}")
            raise
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of torchao's own calls
        converted: fx.GraphModule = convert_pt2e(prepared, fold_quantize=False)
    return converted


class _WatchingInterpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, watchers: Mapping[fx.Node, Callable[[Tensor], None]]) -> None:
        super().__init__(module)
        self.extra_traceback = False  # which would put the node's code into an error's message
        self._watchers = {node.name: watcher for node, watcher in watchers.items()}

    def run_node(self, n: fx.Node) -> Any:
        if n.name in self._watchers:
            self._watchers[n.name](self.fetch_args_kwargs_from_env(n)[0][0])
        return super().run_node(n)


def _require_finite(observer: object, inputs: tuple[Tensor]) -> None:
    """An observer would pass over such values, and choose a range from what is left of a spoilt batch."""
    (x,) = inputs
    if x.numel() and not all(end.isfinite() for end in min_max(x.contiguous())):
        raise ValueError("the calibration data gives a NaN or an infinity where a layer needs its range")
