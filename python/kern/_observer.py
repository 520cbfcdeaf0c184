"""Observers, which watch batches of values and then choose quantization parameters for them."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from kern import _native
from kern._errors import wrong_type
from kern._libraries import require_unmasked
from kern._locks import ForkSafeLocks
from kern._runtime import device_number
from kern._types import Array, Device, DType, Method, Scheme

Clip: TypeAlias = Literal["default", "none", "l2"] | tuple[float, float]

_LOCKS = ForkSafeLocks()


class Observer:
    """Keeps the extremes of what it is shown, their moving average, or a histogram between them.

    Infinities and NaNs are counted, and otherwise skipped. Threads may share an observer, and a fork waits
    for their calls. It pickles as to_bytes() does, and comes back on its device.

    Args:
        channels: More than 1 keeps a range for each. A histogram has only one.
        bins: Of a histogram. None is 2048.
        averaging_constant: The share of the way that a moving average goes with each batch. None is 0.01.
    """

    def __init__(
        self,
        kind: Literal["min_max", "moving_average", "histogram"] = "min_max",
        *,
        channels: int = 1,
        bins: int | None = None,
        averaging_constant: float | None = None,
        device: Device = "cpu",
    ) -> None:
        if 0 in (channels, bins, averaging_constant):
            raise ValueError("channels, bins and averaging_constant must be positive")
        self._lock = _LOCKS.new()
        self._device = device_number(device)
        options = (0 if option is None else option for option in (bins, averaging_constant))
        self._handle = _native.observer_create(self._device, kind, channels, *options)

    def observe(self, x: Array, *, channel_axis: int | None = None) -> None:
        """Observes a batch of float32, float16 or bfloat16 values."""
        with self._lock():
            _native.observe(self._handle, x, channel_axis)

    def merge(self, other: Observer) -> None:
        """Adds what another observer with the same options saw, on any device."""
        if not isinstance(other, Observer):
            raise wrong_type("other", other, "an Observer")
        snapshot = _native.observer_load(self._device, other.to_bytes())
        with self._lock():
            _native.observer_merge(self._handle, snapshot)

    @property
    def channels(self) -> int:
        return self._describe()[1]

    @property
    def count(self) -> int:
        """How many finite values the observer has seen."""
        return self._describe()[2]

    @property
    def skipped(self) -> int:
        """How many infinities and NaNs the observer has seen."""
        return self._describe()[3]

    def range(self, *, clip: Clip = "default") -> tuple[Any, Any]:
        """(min, max): numbers for one channel, and NumPy arrays for more.

        A histogram clips outliers: by default as "l2", PyTorch's search for the least squared error, or at
        a pair of percentiles.
        """
        with self._lock():
            return _split_pair(_native.observer_range(self._handle, *_clip_fields(clip)), np.float32)

    def qparams(
        self,
        dtype: DType = "uint8",
        *,
        scheme: Scheme = "affine",
        method: Method = "observer",
        code_range: tuple[int, int] | None = None,
        power_of_two: bool = False,
        clip: Clip = "default",
    ) -> tuple[Any, Any]:
        """choose_qparams() for range()."""
        with self._lock():
            both = _native.observer_qparams(
                self._handle, *_clip_fields(clip), dtype, scheme, method, code_range, power_of_two
            )
        return _split_pair(both, np.int32)

    def to_bytes(self) -> bytes:
        """The observer's options and state, which load on any machine, in C too, and in any later version."""
        with self._lock():
            return _native.observer_save(self._handle)

    @classmethod
    def from_bytes(cls, saved: bytes, *, device: Device = "cpu") -> Self:
        require_unmasked("saved", saved)
        observer = cls.__new__(cls)
        observer.__setstate__((device_number(device), bytes(memoryview(saved))))
        return observer

    def __getstate__(self) -> tuple[int, bytes]:
        return self._device, self.to_bytes()

    def __setstate__(self, state: tuple[int, bytes]) -> None:
        self._lock = _LOCKS.new()
        self._device = state[0]
        self._handle = _native.observer_load(*state)

    def __repr__(self) -> str:
        return "<kern.Observer {!r}: channels={}, count={}, skipped={}>".format(*self._describe())

    def _describe(self) -> tuple[str, int, int, int]:
        with self._lock():
            return _native.observer_describe(self._handle)


def _clip_fields(clip: Clip) -> tuple[str, float, float]:
    if isinstance(clip, str):
        if clip not in ("default", "none", "l2"):
            raise ValueError(f"clip must be 'default', 'none', 'l2' or two percentiles, not {clip!r}")
        return clip, 0, 0
    if not isinstance(clip, Sized) or len(clip) != 2:
        raise wrong_type("clip", clip, "a name or two percentiles")
    lower, upper = clip
    if not lower < upper:
        raise ValueError(f"clip's percentiles must ascend, not go from {lower} to {upper}")
    return "percentiles", lower, upper


def _split_pair(both: bytearray, second_type: DTypeLike) -> tuple[Any, Any]:
    first, second = np.frombuffer(both, np.float32).reshape(2, -1)
    second = second.view(second_type)
    return (first.item(), second.item()) if len(first) == 1 else (first, second)
