"""torch.nn's LSTM, GRU and RNN, and their cells, with quantized weights. States stay in float."""

# TorchScript's overloads define forward() three times, and the last has no annotations.
# ruff: noqa: F811
# mypy: disable-error-code="no-redef, no-untyped-def, empty-body, no-untyped-call"

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch._jit_internal import _overload_method
from torch.autograd import forward_ad
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]
from torch.nn.utils.rnn import PackedSequence

from kern.torch._library import is_traced
from kern.torch._linear import QuantizedLinear
from kern.torch._quantized import needs_gradient
from kern.torch._recurrence import (
    Direction,
    batch_size,
    check_state,
    never_compiled,
    own_state,
    product,
    recur,
    serve,
)
from kern.torch._recurrent_steps import NUMPY_STEPS, Floats
from kern.torch._stand_in import Composite, MakeLinear, as_fx_node


class _Direction(nn.Module):
    """One layer, in one direction. `suffix` ends the names of its parameters in the float layer."""

    def __init__(
        self, layer: nn.RNNBase | nn.RNNCellBase, mode: str, suffix: str, linear: MakeLinear
    ) -> None:
        def converted(name: str) -> QuantizedLinear:
            bias = getattr(layer, f"bias_{name}{suffix}", None)
            return linear(getattr(layer, f"weight_{name}{suffix}"), bias)

        super().__init__()
        self.mode, self.is_reversed = mode, suffix.endswith("_reverse")
        self.ih, self.hh = converted("ih"), converted("hh")
        self.hr = converted("hr") if getattr(layer, "proj_size", 0) else None
        self.widths = [self.hh.in_features, layer.hidden_size] if mode == "LSTM" else [layer.hidden_size]

    def forward(self, x: Tensor, state: list[Tensor], batch_sizes: Tensor | None) -> list[Tensor]:
        """Gives the output, and then the last state. One product covers the inputs of all the steps."""
        gates = self.ih(x)
        # Under autocast, PyTorch's GRU keeps the type of its input.
        dtype = x.dtype if self.mode == "GRU" else gates.dtype
        results = self._recur(gates.float(), [part.float() for part in state], batch_sizes)
        return [result.to(dtype) for result in results]

    def _recur(self, gates: Tensor, state: list[Tensor], batch_sizes: Tensor | None) -> list[Tensor]:
        hh = self.hh
        hr = None if self.hr is None else self.hr.packed_weight
        arguments = (
            batch_sizes,
            hh.packed_weight,
            hh.bias,
            hr,
            self.widths,
            hh._form,
            self.mode,
            self.is_reversed,
        )
        if not is_scripting():
            if not any(map(_is_recorded, (gates, *state))):
                return recur(gates, state, *arguments)
        results: list[Tensor] = torch.ops.kern.recur(gates, state, *arguments)
        return results

    def serve(self, x: Floats, output: Floats, state: list[Floats], batch_sizes: Tensor | None) -> None:
        """forward() on arrays. It fills `output`, and updates `state`."""
        layers: Any = self._modules  # since Module.__getattr__() is slow
        hr = layers["hr"].packed_weight if "hr" in layers else None
        hh, form = _weights_and_bias(layers["hh"]), layers["hh"]._form
        direction = Direction.of(batch_sizes, *hh, hr, self.widths, form, self.mode, self.is_reversed)
        serve(product(x, *_weights_and_bias(layers["ih"]))(), output, state, direction)


class _Layers(Composite):
    def __init__(self, layer: nn.RNNBase, linear: MakeLinear) -> None:
        ends = ("", "_reverse") if layer.bidirectional else ("",)
        suffixes = [f"_l{depth}{end}" for depth in range(layer.num_layers) for end in ends]
        parts: dict[str, list[str]] = {}
        for position, suffix in enumerate(suffixes):
            parts |= _parts(layer, suffix, f"directions.{position}.")
        super().__init__(parts, layer.get_parameter("weight_ih_l0"))
        self.mode, self.input_size, self.hidden_size = layer.mode, layer.input_size, layer.hidden_size
        self.num_layers, self.bias, self.batch_first = layer.num_layers, layer.bias, layer.batch_first
        self.dropout, self.bidirectional, self.proj_size = layer.dropout, layer.bidirectional, layer.proj_size
        self.directions = nn.ModuleList(_Direction(layer, layer.mode, suffix, linear) for suffix in suffixes)

    def flatten_parameters(self) -> None:
        """Does nothing, as in the float layer on a CPU."""

    def extra_repr(self) -> str:
        names = "input_size", "hidden_size", "num_layers", "batch_first", "bidirectional"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _run_padded(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if x.dim() == 2:
            output, state = self._run(x[:, None], [part[:, None] for part in state], None)
            return output[:, 0], [part[:, 0] for part in state]
        if x.dim() != 3:
            raise ValueError(f"the input must have 2 or 3 dimensions, not {x.dim()}")
        output, state = self._run(x.transpose(0, 1) if self.batch_first else x, state, None)
        return output.transpose(0, 1) if self.batch_first else output, state

    def _run_packed(self, x: PackedSequence, state: list[Tensor]) -> tuple[PackedSequence, list[Tensor]]:
        data, batch_sizes, order, inverse = x
        if data.dim() != 2:
            raise RuntimeError(f"a packed sequence's data must have 2 dimensions, not {data.dim()}")
        output, state = self._run(data, _in_order(state, order), batch_sizes)
        return PackedSequence(output, batch_sizes, order, inverse), _in_order(state, inverse)

    def _run(self, x: Tensor, state: list[Tensor], batch_sizes: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """An empty `state` stands for zeros."""
        if not is_scripting():
            if _suit_numpy(x, *state) and not (self.training and self.dropout):
                return self._serve(x, state, batch_sizes)
        if not is_tracing():
            _check_width(x, self.input_size)
            for part in state:
                if part.dim() != 3 or part.size(0) != len(self.directions):
                    raise RuntimeError(
                        f"a state needs {len(self.directions)} layers and directions, and a batch dimension "
                        "if and only if the input has one"
                    )
        outputs: list[Tensor] = []
        ends: list[list[Tensor]] = []
        for position, direction in enumerate(self.directions):
            results = direction(x, [part[position] for part in state], batch_sizes)
            outputs.append(results[0])
            ends.append(results[1:])
            if not self.bidirectional or len(outputs) == 2:
                x = torch.cat(outputs, -1) if self.bidirectional else outputs[0]
                outputs.clear()
                if self.training and position + 1 < len(self.directions):
                    x = torch.dropout(x, self.dropout, True)
        return x, [torch.stack([end[part] for end in ends]) for part in range(len(ends[0]))]

    @never_compiled
    def _serve(
        self, x: Tensor, first: list[Tensor], batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Has the bits of the general path, whose calls of PyTorch would double the time of one step."""
        modules: Any = self._modules
        directions = list(modules["directions"]._modules.values())
        rows, widths = (len(directions), batch_size(x, batch_sizes)), directions[0].widths
        _check_width(x, self.input_size)
        check_state(first, [(*rows, width) for width in widths])
        input, state, width = x.numpy(force=True), own_state(first, rows, widths), widths[0]
        sides = 2 if self.bidirectional else 1
        for depth in range(0, len(directions), sides):
            output = np.empty((*input.shape[:-1], sides * width), np.float32)
            for side in range(sides):
                columns, position = output[..., side * width : (side + 1) * width], depth + side
                directions[position].serve(input, columns, [part[position] for part in state], batch_sizes)
            input = output
        return torch.from_numpy(input), [torch.from_numpy(part) for part in state]


class QuantizedLSTM(_Layers):
    # TorchScript compiles forward() once for each of these two signatures.
    @_overload_method
    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        pass

    @_overload_method
    def forward(
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        pass

    def forward(self, input, hx=None):
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                return as_fx_node(self, input, hx)
            if hx is not None and len(hx) != 2:
                raise RuntimeError(f"an LSTM's state is a pair of tensors, not {len(hx)}")
        state: list[Tensor] = []
        if hx is not None:
            state = [hx[0], hx[1]]
        if isinstance(input, PackedSequence):
            output, state = self._run_packed(input, state)
        else:
            output, state = self._run_padded(input, state)
        return output, (state[0], state[1])


class QuantizedRNN(_Layers):
    """nn.RNN or nn.GRU, as its `mode` says. Both have one tensor of state."""

    @_overload_method
    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        pass

    @_overload_method
    def forward(self, input: PackedSequence, hx: Tensor | None = None) -> tuple[PackedSequence, Tensor]:
        pass

    def forward(self, input, hx=None):
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                return as_fx_node(self, input, hx)
        state: list[Tensor] = []
        if hx is not None:
            state = [hx]
        if isinstance(input, PackedSequence):
            output, state = self._run_packed(input, state)
        else:
            output, state = self._run_padded(input, state)
        return output, state[0]

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}, {super().extra_repr()}"


class _Cell(Composite):
    def __init__(self, layer: nn.RNNCellBase, linear: MakeLinear) -> None:
        super().__init__(_parts(layer, "", "direction."), layer.weight_ih)
        if isinstance(layer, nn.RNNCell):
            self.mode = f"RNN_{layer.nonlinearity.upper()}"
        else:
            self.mode = "LSTM" if isinstance(layer, nn.LSTMCell) else "GRU"
        self.input_size, self.hidden_size, self.bias = layer.input_size, layer.hidden_size, layer.bias
        self.direction = _Direction(layer, self.mode, "", linear)
        if not layer.bias:
            self.bias_ih = self.bias_hh = None

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}, input_size={self.input_size}, hidden_size={self.hidden_size}"

    def _zeros(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape[:-1] + (self.hidden_size,))  # noqa: RUF005 - TorchScript has no unpacking

    def _step(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        if not is_tracing():
            if x.dim() not in (1, 2):
                raise ValueError(f"the input must have 1 or 2 dimensions, not {x.dim()}")
            _check_width(x, self.input_size)
            for part in state:
                if (
                    part.dim() != x.dim()
                    or part.size(-1) != self.hidden_size
                    or part.shape[:-1] != x.shape[:-1]
                ):
                    raise RuntimeError(
                        f"a state needs a row of {self.hidden_size} for each row of the input, but their "
                        f"shapes are {part.shape} and {x.shape}"
                    )
        if not is_scripting():
            if _suit_numpy(x, *state):
                return self._serve(x, state)
        rows = [part.reshape(-1, self.hidden_size) for part in state]
        results = self.direction(x.reshape(1, -1, self.input_size), rows, None)[1:]
        # Under autocast, PyTorch's LSTMCell keeps the type of its state.
        dtype = state[1].dtype if self.mode == "LSTM" else results[0].dtype
        return [result.view_as(state[0]).to(dtype) for result in results]

    @never_compiled
    def _serve(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        """Has the bits of the general path, without the cost of setting up a sequence."""
        modules: Any = self._modules  # since Module.__getattr__() is slow
        layers = modules["direction"]._modules
        new = [part.numpy(force=True).copy() for part in state]
        from_input = product(x.numpy(force=True), *_weights_and_bias(layers["ih"]))()
        from_state = product(new[0], *_weights_and_bias(layers["hh"]))()
        with np.errstate(all="ignore"):
            NUMPY_STEPS[self.mode](*new)(from_input, from_state)
        return [torch.from_numpy(part) for part in new]


class QuantizedLSTMCell(_Cell):
    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                return as_fx_node(self, input, hx)
        h, c = self._step(input, [self._zeros(input)] * 2 if hx is None else [hx[0], hx[1]])
        return h, c


class QuantizedRNNCell(_Cell):
    """nn.RNNCell or nn.GRUCell, as its `mode` says."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if not is_scripting():
            if isinstance(input, fx.Proxy):
                return as_fx_node(self, input, hx)
        return self._step(input, [self._zeros(input) if hx is None else hx])[0]


CONVERTED_RECURRENT: dict[type, Callable[[Any, MakeLinear], nn.Module]] = {
    nn.LSTM: QuantizedLSTM,
    nn.GRU: QuantizedRNN,
    nn.RNN: QuantizedRNN,
    nn.LSTMCell: QuantizedLSTMCell,
    nn.GRUCell: QuantizedRNNCell,
    nn.RNNCell: QuantizedRNNCell,
}


def _is_recorded(x: Tensor) -> bool:
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
        raise NotImplementedError("a converted recurrent layer has no forward-mode gradient")
    return is_traced(x) or needs_gradient(x)


def _suit_numpy(*tensors: Tensor) -> bool:
    for x in tensors:
        if _is_recorded(x) or not x.is_cpu or x.dtype != torch.float32:
            return False
    return not torch.is_autocast_enabled("cpu")


def _weights_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    buffers = layer._buffers  # since Module.__getattr__() is slow
    return buffers["packed_weight"], buffers["bias"] if "bias" in buffers else layer.bias  # noqa: SIM401


def _parts(layer: nn.Module, suffix: str, path: str) -> dict[str, list[str]]:
    """Where the float parameters whose names end with `suffix` go."""
    places = {
        f"{role}_{matrix}{suffix}": [f"{path}{matrix}.{role}"]
        for role in ("weight", "bias")
        for matrix in ("ih", "hh", "hr")
    }
    return {name: place for name, place in places.items() if getattr(layer, name, None) is not None}


def _in_order(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    if order is None:
        return state
    for part in state:
        if not is_tracing() and (part.dim() != 3 or part.size(1) != order.size(0)):
            raise RuntimeError(f"a state of the shape {part.shape} does not suit a batch of {order.size(0)}")
    return [part.index_select(1, order) for part in state]


def _check_width(x: Tensor, input_size: int) -> None:
    if x.size(-1) != input_size:
        raise RuntimeError(f"the input's last dimension must be input_size, {input_size}, not {x.size(-1)}")
