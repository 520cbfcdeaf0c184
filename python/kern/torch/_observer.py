"""A module that watches the values that pass through it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

import kern
from kern._locks import ForkSafeLocks
from kern._observer import Clip
from kern._types import Device, Scheme
from kern.torch._checks import require_type
from kern.torch._handles import module_of, new_handle
from kern.torch._library import define, define_effect_for_jit, is_traced
from kern.torch._observer_factory import Factory, pose_as_observer
from kern.torch._state import Report, Versioned, as_bytes, as_tensor

# By name, since PyTorch means to remove the last two.
_CODE_TYPES = {"torch.uint8": "uint8", "torch.int8": "int8", "torch.quint8": "uint8", "torch.qint8": "int8"}

_LOCKS = ForkSafeLocks()


class _Record:
    """Holds the kern.Observer, and replaces it when a batch needs other channels or another device.

    Shallow copies of a module share its record, so it gets the batches of DataParallel's replicas too.
    """

    def __init__(self, new: Callable[..., kern.Observer]) -> None:
        self.new, self.observer, self._device = new, new(), torch.device("cpu")
        self._lock = _LOCKS.new()

    def observe(self, x: Tensor, channel_axis: int | None) -> None:
        channels = 1 if channel_axis is None else x.size(channel_axis)
        with self._lock():
            if channels > 1 and self.observer.channels == 1 and self.observer.count == 0:
                self.observer, self._device = self.new(channels=channels, device=x.device), x.device
            if x.device != self._device:
                moved = kern.Observer.from_bytes(self.observer.to_bytes(), device=x.device)
                self.observer, self._device = moved, x.device
            self.observer.observe(x, channel_axis=channel_axis)

    def replace(self, on_cpu: kern.Observer) -> None:
        with self._lock():
            self.observer, self._device = on_cpu, torch.device("cpu")

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock():
            return self.new, self.observer, self._device

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.new, self.observer, self._device = state
        self._lock = _LOCKS.new()


class Observer(Versioned):
    """kern.Observer as a module. forward() returns its input, and calculate_qparams() covers all it saw.

    Threads may share it.

    Args:
        channel_axis: Gives each position along this axis its own range. The first batch fixes their number.
        dtype: Of the codes: uint8 or int8, or for torch.ao.quantization, quint8 or qint8.
        device: Of calculate_qparams()'s results. Each batch is observed on its own device.
    """

    _place: Tensor
    _flows: tuple[str, ...] = ()  # see _observer_factory.py

    def __init__(
        self,
        kind: Literal["min_max", "moving_average", "histogram"] = "min_max",
        *,
        channel_axis: int | None = None,
        bins: int | None = None,
        averaging_constant: float | None = None,
        dtype: torch.dtype = torch.uint8,
        scheme: Scheme = "affine",
        code_range: tuple[int, int] | None = None,
        clip: Clip = "default",
        device: Device | None = None,
    ) -> None:
        super().__init__()
        if str(dtype) not in _CODE_TYPES:
            raise TypeError(f"dtype must be one of ({', '.join(_CODE_TYPES)}), not {dtype!r}")
        if kind == "histogram" and channel_axis is not None:
            raise ValueError("a histogram has only one channel")
        self.kind, self.channel_axis = kind, channel_axis
        self.dtype, self.scheme, self.clip = dtype, scheme, clip
        codes = torch.iinfo(getattr(torch, _CODE_TYPES[str(dtype)]))
        self.quant_min, self.quant_max = code_range or (codes.min, codes.max)
        self._code_range = code_range
        new = functools.partial(kern.Observer, kind, bins=bins, averaging_constant=averaging_constant)
        self._record = _Record(new)
        self._handle = new_handle(self)
        self.register_buffer("_place", torch.empty(0, device=device), persistent=False)
        # A trial run refuses wrong options now, and not after a calibration.
        trial = new()
        trial.observe(np.ones(1, np.float32))
        self._choose(trial)

    def forward(self, x: Tensor) -> Tensor:
        require_type("x", x, Tensor)
        if not is_traced(x):
            self._observe(x)
        elif torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            torch.ops.kern.module_observe_in_jit(self._handle, x.detach())
        else:
            torch.ops.kern.module_observe(self._handle, x.detach())
        return x

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        """The float32 scales and int32 zero points, one for each channel. Each must have seen a value."""
        scale, zero_point = self._choose(self._record.observer)
        device = "cpu" if self._place.is_meta else self._place.device
        return (
            torch.tensor(scale, dtype=torch.float32, device=device).reshape(-1),
            torch.tensor(zero_point, dtype=torch.int32, device=device).reshape(-1),
        )

    def extra_repr(self) -> str:
        return f"{self.kind!r}, channel_axis={self.channel_axis}, dtype={self.dtype}, scheme={self.scheme!r}"

    # ---- What torch.ao.quantization and torchao ask of an observer ----

    @classmethod
    def with_args(cls, **options: Any) -> Callable[..., Self]:
        """Makes observers with these options, for a QConfig or for a QuantizationSpec of the PT2E flow.

        A QuantizationSpec adds its own dtype, range of codes, scheme and channel axis.
        """
        return Factory(cls, **options)

    @property
    def qscheme(self) -> Any:
        return getattr(torch, f"per_{'tensor' if self.channel_axis is None else 'channel'}_{self.scheme}")

    @property
    def ch_axis(self) -> int | None:
        return self.channel_axis

    # ---- The state, which kern.Observer holds ----

    @property
    def state(self) -> Tensor:
        """The state_dict's one entry: kern.Observer.to_bytes()."""
        return as_tensor(self._record.observer.to_bytes())

    def _choose(self, observer: kern.Observer) -> tuple[Any, Any]:
        codes = _CODE_TYPES[str(self.dtype)]
        return observer.qparams(codes, scheme=self.scheme, code_range=self._code_range, clip=self.clip)

    def _observe(self, x: Tensor) -> None:
        if x.numel() > 0:
            self._record.observe(x, self.channel_axis)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[prefix + "state"] = self.state

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        saved = report.take(state_dict, prefix + "state")
        if saved is None:
            return
        try:
            found = kern.Observer.from_bytes(as_bytes(saved))
            self._record.new(channels=1 if self.channel_axis is None else found.channels).merge(found)
        except ValueError as error:  # the merge refuses other options
            report.errors.append(f"{prefix}state does not suit this observer: {error}")
        else:
            self._record.replace(found)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_record" not in state:  # as 1.0 pickled it
            record = state["_record"] = _Record(state.pop("_new"))
            record.__setstate__((record.new, state.pop("_observer"), state.pop("_observer_device")))
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._handle = new_handle(self)
        pose_as_observer(type(self), self._flows)


def _observe(handle: Tensor, x: Tensor) -> None:
    module_of(handle)._observe(x)


# The handle is declared as written, so that a compiler keeps every call, and in order.
define("module_observe(Tensor(a!) handle, Tensor x) -> ()", _observe, lambda handle, x: None)
define_effect_for_jit("module_observe_in_jit(Tensor handle, Tensor x) -> ()", _observe)
