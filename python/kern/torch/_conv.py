"""A convolution with quantized weights, for inference."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional

from kern._types import Device, PerAxis
from kern.torch import _memory
from kern.torch._checks import require_dtype, require_type
from kern.torch._conv_ops import apply_on_cpu, lies_channels_last
from kern.torch._conv_weights import rows_as_weight, weight_as_rows
from kern.torch._library import is_traced, needs_dispatch, refuse_tangents
from kern.torch._linear_ops import FLOAT_TYPES
from kern.torch._packed_layer import PackedLayer, own_copy
from kern.torch._read_only import ReadOnlyTensor
from kern.torch._state import Report
from kern.torch._weight_form import MOST_INT8_INPUTS, WeightForm, can_hold

FloatConv: TypeAlias = (
    nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
)
CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d

_FORM = WeightForm.named("int8")
# The settings that programs change on a trained layer, such as a backbone's stride.
_PER_AXIS = "stride", "padding", "dilation", "output_padding"


def window_inputs(layer: FloatConv | QuantizedConv) -> int:
    """How many values one output sums."""
    return math.prod(layer.kernel_size) * layer.in_channels // layer.groups


class QuantizedConv(PackedLayer):
    """Any Conv or ConvTranspose layer of torch.nn for inference, with int8 weights and the same attributes.

    Its input gets a gradient, and its weights do not. The buffer `packed_weight` is their only copy, as in
    QuantizedLinear. On a GPU each call expands them, and PyTorch convolves in float32.

    The constructor makes room for load_state_dict(). from_float() converts a trained layer.

    Args:
        kernel_size: A length for each axis, of which there are one, two or three.
    """

    if TYPE_CHECKING:  # TorchScript cannot read annotations that are strings
        weight_shape: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        *,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        transposed: bool = False,
        output_padding: PerAxis = 0,
        device: Device | None = None,
    ) -> None:
        super().__init__()
        require_type("kernel_size", kernel_size, Sequence, ": give a length for each axis")
        if len(kernel_size) not in (1, 2, 3):
            raise ValueError(f"kernel_size must have 1, 2 or 3 lengths, not {len(kernel_size)}")
        if transposed and isinstance(padding, str):
            raise ValueError(f"a transposed convolution's padding must be numbers, not {padding!r}")
        # PyTorch's layer checks the other settings.
        kind: Any = CONVOLUTIONS[len(kernel_size) - 1 + 3 * bool(transposed)]
        options = {"dilation": dilation, "groups": groups, "padding_mode": padding_mode, "device": "meta"}
        plain = kind(in_channels, out_channels, kernel_size, stride, padding, **options)
        if not can_hold(window_inputs(plain), out_channels, torch.int8):
            raise ValueError(
                f"a convolution needs an output, and a window of 1 to {MOST_INT8_INPUTS} inputs, not "
                f"{out_channels} and {window_inputs(plain)}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size: tuple[int, ...] = tuple(kernel_size)
        self.transposed, self.padding_mode = bool(transposed), padding_mode
        self.stride: Any = stride
        self.padding: Any = padding
        self.dilation: Any = dilation
        self.output_padding: Any = output_padding
        if not transposed and self.output_padding != (0,) * len(kernel_size):
            raise ValueError("output_padding needs transposed=True")
        self._reversed_padding_repeated_twice = list(plain._reversed_padding_repeated_twice)
        self._shape, self._channels_last, self._float_type = tuple(plain.weight.shape), False, torch.float32

        place = _memory.resolve(device)
        with torch.inference_mode(False):
            self.register_buffer("packed_weight", _FORM.zeros(out_channels, window_inputs(plain), place))
            # The stored form does not tell a window of 1 x 3 from one of 3 x 1, so the state does.
            self.register_buffer("weight_shape", torch.tensor(self._shape, device=place))
            zeros = torch.zeros(out_channels, dtype=torch.float32, device=place)
            self.register_buffer("bias", zeros if bias else None)
            # Models take their device and type from next(self.parameters()), so the layer keeps one.
            self.like = nn.Parameter(zeros.new_zeros(1), requires_grad=False)

    @classmethod
    @torch.inference_mode(False)
    def from_float(cls, module: FloatConv, *, device: Device | None = None) -> Self:
        """Converts a trained layer. Each output gets its own scale.

        Args:
            device: The default is the layer's.
        """
        if not isinstance(module, CONVOLUTIONS):
            raise TypeError(f"module must be a convolution of torch.nn, not {type(module).__name__}")
        weight, bias = module.weight, module.bias
        require_dtype("the module's dtype", weight.dtype, FLOAT_TYPES)
        # Pruning may have replaced the weight. PyTorch goes by its shape, and not by the layer's sizes.
        sizes = weight.shape[0], weight.shape[1] * module.groups
        in_channels, out_channels = sizes if module.transposed else sizes[::-1]
        settings = {
            name: getattr(module, name) for name in (*_PER_AXIS, "groups", "padding_mode", "transposed")
        }
        layer = cls(in_channels, out_channels, weight.shape[2:], bias=False, device="meta", **settings)
        layer._reversed_padding_repeated_twice = list(module._reversed_padding_repeated_twice)

        place = weight.device if device is None else _memory.resolve(device)
        layer.packed_weight = layer._from_floats(weight, place, assign=True)
        layer.weight_shape = torch.tensor(layer._shape, device=layer.packed_weight.device)
        layer.like = nn.Parameter(layer.packed_weight.new_zeros(1, dtype=weight.dtype), requires_grad=False)
        if bias is not None:
            layer.bias = own_copy(bias, bias.dtype if bias.dtype in FLOAT_TYPES else weight.dtype, place)
        return layer.train(module.training)

    def share_weights(self, source: QuantizedConv) -> None:
        """Ties this layer's weights to those of `source`. Each layer keeps its own bias and settings."""
        require_type("source", source, QuantizedConv)
        ours, theirs = ((each._shape, each.groups, each.transposed) for each in (self, source))
        if ours != theirs:
            raise ValueError(f"source must have the shape, groups and `transposed` {ours}, not {theirs}")
        self.packed_weight = source.packed_weight

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        if not is_scripting():
            return self._apply_in_python(input, output_size)
        return self._apply_operator(input, output_size)

    def extra_repr(self) -> str:
        names = "kernel_size", *_PER_AXIS[: 3 + self.transposed], "groups", "padding_mode", "transposed"
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"

    def _layout(self) -> tuple[int, int, str]:
        return self.out_channels, window_inputs(self), _FORM.name

    # ---- Calls ----

    def _zero_padding(self) -> tuple[list[int], list[int]]:
        """The operator's `padding` and `end_padding`."""
        nothing = [0] * len(self.kernel_size)
        if isinstance(self.padding, str):
            if self.padding == "valid" or self.padding_mode != "zeros":
                return nothing, nothing
            sizes, dilations = list(self.kernel_size), list(self.dilation)
            spans = [(sizes[i] - 1) * dilations[i] for i in range(len(sizes))]
            return [span // 2 for span in spans], [span % 2 for span in spans]
        else:  # TorchScript compiles only one branch
            return list(self.padding) if self.padding_mode == "zeros" else nothing, list(self.output_padding)

    def _apply_in_python(self, x: Any, output_size: list[int] | None) -> Tensor:
        """A plain call on the CPU skips PyTorch's dispatcher, which takes longer than a small layer."""
        if output_size is None and not is_traced(x) and x.is_cpu and x.ndim == len(self.kernel_size) + 2:
            buffers: Any = self._buffers  # since Module.__getattr__() is slow
            bias = (buffers if "bias" in buffers else self._parameters)["bias"]
            if x.layout == torch.strided and not x.is_nested and not needs_dispatch(x, bias):
                padding, ends = self._zero_padding()
                window = (
                    self.kernel_size,
                    self.stride,
                    padding,
                    self.dilation,
                    self.transposed,
                    ends,
                    self.groups,
                )
                try:
                    return apply_on_cpu(x, buffers["packed_weight"], bias, self._channels_last, *window)
                except (TypeError, ValueError):
                    pass  # the operator takes torch.vmap()'s tensors, and names what is wrong with others
        if not isinstance(x, fx.Proxy):
            require_type("input", x, Tensor)
            if x.layout != torch.strided or x.is_nested:
                raise TypeError("the input must be a dense tensor, not a sparse, nested or MKL-DNN one")
            refuse_tangents("QuantizedConv", x, self.bias)
        return self._apply_operator(x, output_size)

    def _apply_operator(self, x: Tensor, output_size: list[int] | None) -> Tensor:
        padding, end_padding = self._zero_padding()
        result: Tensor = torch.ops.kern.packed_conv(
            x,
            self.packed_weight,
            self.bias,
            self.in_channels,
            self.out_channels,
            self.kernel_size,
            self.stride,
            padding,
            self.dilation,
            self.transposed,
            end_padding,
            self.groups,
            None if output_size is None else x.new_zeros([]).expand(output_size),
            self._channels_last,
        )
        return result

    # ---- Reading the weights ----

    def _expanded(self) -> Tensor:
        return _unpacked(
            self.packed_weight, list(self._shape), self.groups, self.transposed, self._channels_last
        ).to(self._float_type)

    def _read_only(self, dtype: torch.dtype) -> Tensor:
        arguments = self.packed_weight, list(self._shape), self.groups, self.transposed, self._channels_last
        like = _laid_out(torch.empty(self._shape, dtype=dtype, device="meta"), self._channels_last)
        return ReadOnlyTensor.of(lambda: _unpacked(*arguments).to(dtype), like, self.packed_weight.device)

    # ---- Changing, moving and storing ----

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "padding" and isinstance(value, str):
            if value not in ("same", "valid"):
                raise ValueError(f"padding must be numbers, 'same' or 'valid', not {value!r}")
            if self.transposed or (value == "same" and any(step != 1 for step in self.stride)):
                raise ValueError(f"padding cannot be {value!r} in a transposed or strided convolution")
        elif name in _PER_AXIS:
            axes = len(self.kernel_size)
            value = tuple(value) if isinstance(value, Sequence) else (value,)
            if len(value) not in (1, axes):
                raise ValueError(f"{name} must have one number or {axes}, not {len(value)}")
            value = tuple(map(operator.index, value)) * (axes // len(value))
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follows Module.to(memory_format=...), by showing `fn` a small tensor in the weight's layout."""
        probe = torch.empty((2,) * len(self._shape), dtype=self._float_type, device=self.packed_weight.device)
        self._channels_last = lies_channels_last(fn(_laid_out(probe, self._channels_last)))
        return super()._apply(fn, recurse)

    def _convert_state(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Takes a float layer's state too, which is what kern 1.0 stored for a convolution."""
        if prefix + "weight" in state_dict:
            weight = state_dict.pop(prefix + "weight")
            require_type("weight", weight, Tensor)
            state_dict[prefix + "packed_weight"] = self._from_floats(weight, weight.device, assign)
            state_dict[prefix + "weight_shape"] = torch.tensor(self._shape, device=weight.device)
            state_dict[prefix + "like"] = weight.new_zeros(1)
            return
        if isinstance(shape := state_dict.get(prefix + "weight_shape"), Tensor) and not shape.is_meta:
            self._require_shape(shape.flatten().tolist())
        if isinstance(like := state_dict.get(prefix + "like"), Tensor) and assign:
            self._float_type = like.dtype

    def _require_shape(self, shape: Sequence[int]) -> None:
        if tuple(shape) != self._shape:
            raise ValueError(f"size mismatch: the weight has {tuple(shape)}, not {self._shape}")

    def _from_floats(self, weight: Tensor, device: torch.device, assign: bool) -> Tensor:
        require_dtype("the weight's dtype", weight.dtype, FLOAT_TYPES)
        self._require_shape(weight.shape)
        packed = _FORM.pack(weight_as_rows(weight.detach(), self.groups, self.transposed), device)
        if assign:
            self._float_type, self._channels_last = weight.dtype, lies_channels_last(weight)
        return packed


def _unpacked(packed: Tensor, shape: list[int], groups: int, transposed: bool, channels_last: bool) -> Tensor:
    """The float32 weight, of `shape`. TorchScript compiles this function and the next."""
    outputs, inputs = (shape[1] * groups, shape[0] // groups) if transposed else (shape[0], shape[1])
    for length in shape[2:]:
        inputs *= length
    rows = torch.ops.kern.unpack_weights(packed, outputs, inputs, "int8")
    return _laid_out(rows_as_weight(rows, shape[2:], groups, transposed), channels_last)


def _laid_out(weight: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return weight.clone(memory_format=torch.contiguous_format)
    return weight.clone(memory_format=torch.channels_last if weight.dim() == 4 else torch.channels_last_3d)
