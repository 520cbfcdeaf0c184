"""The module that convert() makes of a model and its calibration data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from kern._matrix import PackedWeights
from kern.torch._library import refuse_tangents
from kern.torch._state import Report, Versioned
from kern.torch._static.calls import Call, Signature, Sizes
from kern.torch._static.outlines import filled
from kern.torch._static.stored_graph import load_graph, store_graph


class CalibratedModel(Versioned):
    """What convert() returns when it is given `calibration`. It is called as the float model was.

    It serves on the CPU, always as in eval(), and gives no gradients. torch.save() stores it whole, and
    torch.load() needs neither torchao nor the model's code. docs/calibration.md is the guide.

    Attributes:
        network: The torch.fx.GraphModule that it runs.
        like: An empty parameter, so that `next(model.parameters())` still tells the device and the type.
        config: The float model's, if that had one.
    """

    _version = 1
    config: Any

    def __init__(self, stored: dict[str, Any], dtype: torch.dtype) -> None:
        """Only convert() calls it."""
        super().__init__()
        self.like = nn.Parameter(torch.empty(0, dtype=dtype, device="cpu"), requires_grad=False)
        self._restore(stored)
        self.eval()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_autocast_enabled("cpu"):  # the graph has the casts that the model itself asks for
            with torch.autocast("cpu", enabled=False):
                return self.forward(*args, **kwargs)
        tensors = self._signature.tensors_of(Call(args, kwargs))
        self._sizes.require(tensors, self._signature.tensor_names)
        refuse_tangents("a calibrated model", tensors)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            results = _WithoutGradient.apply(self.network, *tensors)  # type: ignore[no-untyped-call]
        else:
            results = self.network(*tensors)
        return filled(self._output, iter(results))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for dtype in {tensor.dtype for tensor in (self.like, *self.buffers())}:
            moved = fn(torch.empty(0, dtype=dtype, device="cpu"))
            if moved.dtype != dtype or not moved.is_cpu:
                raise RuntimeError(
                    "a calibrated model stays on the CPU and keeps its types, so its tensors of "
                    f"{dtype} cannot become {moved.dtype} on {moved.device}"
                )
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    # ---- Storing ----

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        for key, own in self.named_buffers(prefix.removesuffix(".")):
            if key.endswith("packed_weight") and isinstance(saved := state_dict.get(key), Tensor):
                try:
                    PackedWeights.from_buffer(saved.cpu().contiguous())
                except (TypeError, ValueError, NotImplementedError) as error:
                    report.errors.append(f"{key} cannot be loaded: {error}")
                    state_dict[key] = own

    def _restore(self, stored: dict[str, Any]) -> None:
        self.network = load_graph(stored["graph"])
        self.network.register_state_dict_post_hook(_make_contiguous)  # type: ignore[no-untyped-call]
        self._signature = Signature(**stored["signature"])
        self._sizes = Sizes(stored["sizes"])
        self._output = stored["output"]

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state["_modules"] = {name: module for name, module in self._modules.items() if name != "network"}
        stored = {
            "graph": store_graph(self.network),
            "signature": vars(state.pop("_signature")),
            "sizes": state.pop("_sizes").conditions,
            "output": state.pop("_output"),
        }
        return {"version": self._version, "module": state, "stored": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > self._version:
            raise RuntimeError(
                f"the calibrated model has version {state['version']}, and needs a later kern: this one "
                f"reads up to version {self._version}"
            )
        super().__setstate__(state["module"])  # type: ignore[no-untyped-call]
        self._restore(state["stored"])


def _make_contiguous(network: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    """safetensors takes nothing else, and weights that stayed in float may have their channels last."""
    for key, tensor in network.named_buffers(prefix.removesuffix(".")):
        if key in state and tensor.layout == torch.strided:
            state[key] = state[key].contiguous()


class _WithoutGradient(torch.autograd.Function):
    """Makes a backward fail. It would otherwise follow only the paths that stayed in float."""

    @staticmethod
    def forward(ctx: Any, graph: Callable[..., Any], *tensors: Tensor) -> tuple[Any, ...]:
        return tuple(graph(*(tensor.detach() for tensor in tensors)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError("a calibrated model has no gradient: use the float model, or detach() the input")
