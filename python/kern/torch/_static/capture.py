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

from kern.torch._static.calls import Call, Signature, Sizes
from kern.torch._static.nodes import example_of
from kern.torch._static.outlines import Outline, outline_of
from kern.torch._static.simplify import remove_simple_writes, simplify

# torch.export takes for granted that a size which varies is at least this, and records no guard for it.
_ASSUMED_LEAST_SIZE = 2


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


def capture(model: FlatModel, tensors: Sequence[Tensor]) -> Captured:
    """`tensors` are a batch on which the model runs."""
    if tensors[0].shape[:1] == (1,):  # which torch.export would take for a constant
        doubled = [torch.cat([x, x]) if x.shape[:1] == (1,) else x for x in tensors]
        if _results_or_none(model, doubled) is not None:
            captured = _capture(model, doubled)
            if captured.sizes.allow(tensors):
                return captured
    return _capture(model, tensors)


def copies_of(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Inputs that a model may write to. They are contiguous, which a graph may take for granted, and
    distinct, since torch.export would take a tensor that comes twice for one."""
    return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)


def _capture(model: FlatModel, tensors: Sequence[Tensor]) -> Captured:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of PyTorch's own calls
        module = _export(model, tensors)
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
        module = program.module(check_guards=False)
        if not remove_simple_writes(module.graph):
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
        raise ValueError(
            f"the model changes its {written[0].removeprefix('model.')!r} even in eval(), but a calibrated "
            "model keeps no state between calls"
        )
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
    expected, found = _results_or_none(model, tensors), _results_or_none(module, tensors)
    if expected is None or found is None:
        return False
    # A size that the graph computes is a constant to the model, and so not among its results.
    found = [x for x in found if isinstance(x, Tensor)]
    return len(found) == len(expected) and all(map(_is_close, found, expected))


def _is_close(found: Tensor, expected: Tensor) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point() or expected.numel() == 0:
        return torch.equal(found, expected)
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps) * largest
    return torch.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def _results_or_none(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Sequence[Any] | None:
    try:
        with torch.random.fork_rng(devices=[]):  # so that two calls draw the same numbers
            return list(function(*copies_of(tensors)))
    except Exception:  # a model may refuse a size in any way
        return None
