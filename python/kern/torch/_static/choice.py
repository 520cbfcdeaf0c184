"""Which of a model's layers a calibrating convert() takes, in the terms of its `where` and its report."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.conv import _ConvNd

from kern.torch import _convertible
from kern.torch._convertible import layers_of, weights_of
from kern.torch._report import ConversionReport, FloatLayer
from kern.torch._static import plan
from kern.torch._static.nodes import arguments_of, sources_of

# Takes a layer's name and the layer. Gives the reason to leave it, if any, and whether `where` wished that.
Ask = Callable[[str, nn.Module], tuple[str | None, bool]]

_OTHER_USE = "the graph uses its weights in another way, or within control flow such as torch.cond"


class Choice:
    """Decides on the layers of `copy`, which is a copy of `model`. `where` is shown those of `model`.

    Attributes:
        names: For each node that was accepted, the name of its layer.
    """

    def __init__(self, model: nn.Module, copy: nn.Module, ask: Ask) -> None:
        self.copy, self.names = copy, dict[fx.Node, str]()
        self._model, self._ask = model, ask
        # The layers also keep their float weights alive, so that no other tensor gets the same address.
        self._layers = dict(layers_of(copy))
        self._weights = {name: weights_of(layer) for name, layer in self._layers.items()}
        self._answers: dict[str, tuple[str | None, bool]] = {}
        self._reasons: dict[str, tuple[str, bool]] = {}
        self._converted: set[str] = set()

    def without_calibration(self) -> list[str]:
        """The tables, recurrent layers and attention, which convert as they do without calibration."""
        for name, layer in self._layers.items():
            if not isinstance(layer, nn.Linear | _ConvNd):
                self._decide(name, _convertible.why_left(layer, torch.int8))
        names = [name for name in self._layers if name in self._converted]
        # These layers are about to be replaced. If a linear layer is tied to the float weight of one of them,
        # the graph's use of that weight must count as the linear layer's.
        for name in names:
            del self._weights[name]
        return names

    def accepts(self, node: fx.Node) -> bool:
        """Decides on a convolution or a linear node of the exported graph."""
        name = self._layer_of(node)
        is_accepted = self._decide(name, plan.why_left(node))
        if is_accepted:
            self.names[node] = name
        return is_accepted

    def report(self, result: nn.Module) -> ConversionReport:
        """A layer is left if `result` still holds its float weights. One that was never called is gone."""
        held, counted, left = {_memory_of(tensor) for tensor in result.buffers()}, set[int](), []
        for name, weights in self._weights.items():
            if floats := {_memory_of(x): x for x in weights if x.numel() and _memory_of(x) in held}:
                size = sum(floats[key].nbytes for key in floats.keys() - counted)
                counted.update(floats)
                reason, declined = self._reasons.get(name, (_OTHER_USE, False))
                left.append(FloatLayer(name, reason, size, declined))
        converted = tuple(name for name in self._layers if name in self._converted)
        return ConversionReport(converted, (), tuple(left))

    def _decide(self, name: str, reason: str | None) -> bool:
        declined = False
        if reason is None:
            if name not in self._answers:
                self._answers[name] = self._ask(name, self._model.get_submodule(name))
            reason, declined = self._answers[name]
        if reason is None:
            self._converted.add(name)
        else:
            self._reasons[name] = reason, declined
        return reason is None

    def _layer_of(self, node: fx.Node) -> str:
        """The layer that holds the node's weights. Of several, or of none, it is the one that was running."""
        # The paths start at capture.py's FlatModel, and may be a shared module's other names.
        paths = [path.partition(".")[2] for path, _ in node.meta.get("nn_module_stack", {}).values()]
        modules = dict(self.copy.named_modules(remove_duplicate=False))
        names = {layer: name for name, layer in self._layers.items()}
        running = ["", *(names[modules[path]] for path in paths if modules.get(path) in names)][-1]
        sources = set(map(_memory_of, sources_of(arguments_of(node)["weight"]) or ()))
        holders = [
            name for name, held in self._weights.items() if not sources.isdisjoint(map(_memory_of, held))
        ]
        return holders[0] if holders and running not in holders else running


def _memory_of(tensor: Tensor) -> int:
    """Stands for a weight in the graph too, which may hold another tensor on the same memory."""
    return tensor.data_ptr() if tensor.layout == torch.strided else id(tensor)
