"""Exporting a model to a graph on flat tensors, and finding the sizes for which that graph is right."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._sympy.printers import PythonPrinter

from kern.torch._static import state
from kern.torch._static.calls import Call, Signature, Sizes
from kern.torch._static.nodes import example_of
from kern.torch._static.outlines import Outline, outline_of
from kern.torch._static.results import agree, copies_of, results_of, results_or_none
from kern.torch._static.simplify import alias_dropouts, remove_simple_writes, simplify

# torch.export takes for granted that a size which varies is at least this, and records no guard for it.
_ASSUMED_LEAST_SIZE = 2

# A graph may use other kernels than its model, whose roundings add up. This is about what 8 bits lose anyway.
_GRAPH_TOLERANCE = 0.01

# These hide the layers in a `with` block from the plan, until the program is decomposed.
_WRAPPERS = "wrap_with_autocast", "wrap_with_set_grad_enabled"


class FlatModel(nn.Module):
    """Takes the tensors of a call that is like `call`, and returns those of the model's result."""

    def __init__(self, model: nn.Module, signature: Signature, call: Call) -> None:
        super().__init__()
        self.model = model
        outlines: list[Outline] = []

        # A closure holds the state, since torch.export undoes changes to a module's attributes.
        def run(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
            args, kwargs = signature.with_tensors(call, tensors)
            leaves: list[Any] = []
            outlines[:] = [outline_of(model(*args, **kwargs), leaves, "the model's result")]
            return tuple(leaves)

        self.run = run
        self.last_outline: Callable[[], Outline] = lambda: outlines[0]

    def forward(self, *tensors: Tensor) -> tuple[Any, ...]:
        return self.run(tensors)


@dataclass(frozen=True)
class Captured:
    module: fx.GraphModule
    sizes: Sizes
    output: Outline


def capture(model: FlatModel, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> Captured:
    """`results` are what the model's first call gave, which was on `tensors`."""
    changed = state.changed_by_a_second_call(model, tensors, results)
    if tensors[0].shape[:1] == (1,):  # which torch.export would take for a constant
        doubled = [torch.cat([x, x]) if x.shape[:1] == (1,) else x for x in tensors]
        if (of_doubled := results_or_none(model, doubled)) is not None:
            captured = _capture(model, doubled, of_doubled, changed)
            if captured.sizes.allow(tensors):
                return captured
    return _capture(model, tensors, results, changed)


def _capture(
    model: FlatModel, tensors: Sequence[Tensor], results: Sequence[Tensor], changed: Sequence[str]
) -> Captured:
    held = state.tensors_held_by(model)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of PyTorch's own calls
        module = _export(model, tensors)
    state.require_unread(module.graph, held, changed)
    if not agree(results_of(module, tensors), results, _GRAPH_TOLERANCE):
        raise RuntimeError(
            "the graph that torch.export made does not give the model's results on calibration batch 0: "
            "convert a part of the model, or convert it without calibration, which exports nothing"
        )
    output = model.last_outline()
    inputs = [example_of(node) for node in module.graph.find_nodes(op="placeholder")]
    conditions, varying = _conditions_on(inputs)
    least = dict.fromkeys(varying, _ASSUMED_LEAST_SIZE)
    for axis in sorted({axis for _, axis in varying}):
        for length in (1, 0) if axis == 0 else (1,):
            cut = [x.narrow(axis, 0, length) if (i, axis) in least else x for i, x in enumerate(tensors)]
            if not (Sizes(conditions).allow(cut) and _agree(model, module, cut)):
                break
            least |= {place: length for place in varying if place[1] == axis}
    bounds = [f"shapes[{i}][{axis}] >= {length}" for (i, axis), length in least.items() if length]
    return Captured(module, Sizes(bounds + conditions), output)


def _exported_program(model: FlatModel, tensors: Sequence[Tensor]) -> ExportedProgram:
    """Lets all sizes vary, or only the batch's if torch.export cannot trace the model otherwise."""

    def export(varying_axes: int) -> ExportedProgram:
        shapes = tuple(
            {axis: Dim.AUTO for axis, length in enumerate(x.shape[:varying_axes]) if length > 1}
            for x in tensors
        )
        return torch.export.export(model, copies_of(tensors), dynamic_shapes=(shapes,), strict=False)

    try:
        return export(max(x.ndim for x in tensors))
    except GuardOnDataDependentSymNode:  # fixed sizes would not help
        raise
    except Exception:
        return export(1)


def _export(model: FlatModel, tensors: Sequence[Tensor]) -> fx.GraphModule:
    try:
        program = _exported_program(model, tensors)
        alias_dropouts(program.graph_module)
        module = program.module(check_guards=False)
        if not remove_simple_writes(module.graph) or any(
            str(x.target) in _WRAPPERS for x in module.graph.nodes
        ):
            program = program.run_decompositions({})
            module = program.module(check_guards=False)
            remove_simple_writes(module.graph)
    except Exception as error:
        summary = str(error).strip().partition("\n")[0]
        raise RuntimeError(
            f"calibration needs a model that torch.export can capture, and it failed on this one: {summary}\n"
            "Convert a part of the model, or convert it without calibration, which exports nothing."
        ) from error
    signature = program.graph_signature
    if written := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise state.refusal(written)
    graph = fx.Graph()  # without the nesting and the checks that an exported module puts around its calls
    graph.output(graph.graph_copy(module.graph, {}))
    flat = fx.GraphModule(module, graph)
    simplify(flat.graph)
    flat.recompile()
    return flat


def _conditions_on(inputs: Sequence[Any]) -> tuple[list[str], list[tuple[int, int]]]:
    """What export relied on in the sizes of these fake tensors, and each (tensor, axis) that may vary."""
    sizes = {
        (i, axis): size.node.expr if isinstance(size, torch.SymInt) else size
        for i, x in enumerate(inputs)
        for axis, size in enumerate(x.shape)
    }
    names: dict[object, str] = {}
    for (i, axis), size in sizes.items():
        if getattr(size, "is_Symbol", False):
            names.setdefault(size, f"shapes[{i}][{axis}]")

    class Printer(PythonPrinter):
        def _print_Symbol(self, symbol: object) -> str:
            return names[symbol]

    as_python = Printer().doprint
    conditions = [
        f"{name} == {as_python(size)}"
        for (i, axis), size in sizes.items()
        if (name := f"shapes[{i}][{axis}]") != names.get(size)
    ]
    shape_env = inputs[0].fake_mode.shape_env
    guards = [shape_env.replace(guard.expr) for guard in shape_env.guards]
    conditions += [as_python(guard) for guard in guards if guard.free_symbols]
    varying = [place for place, size in sizes.items() if getattr(size, "free_symbols", None)]
    return list(dict.fromkeys(conditions)), varying


def _agree(model: FlatModel, module: fx.GraphModule, tensors: Sequence[Tensor]) -> bool:
    """Whether the graph is right at a size that export did not consider. A model may branch on it."""
    return agree(results_or_none(module, tensors), results_or_none(model, tensors))
