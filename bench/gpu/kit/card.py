"""The device under test, and the emulator that takes its place in a rehearsal."""

import ctypes
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.profiler import ProfilerActivity, record_function

import kern
from kit import bundle
from kit.names import DELAY_KERNEL

# A delay counts cycles of the card's clock, which changes with its load but stays below this.
MOST_CYCLES_PER_US = 3000


class Event(Protocol):
    def record(self) -> None: ...
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...
    def elapsed_time(self, end_event: Any, /) -> float: ...


class Card:
    """Device 0, which PyTorch calls "cuda" on AMD's cards too. All work goes to PyTorch's current stream."""

    activity = ProfilerActivity.CUDA
    traced_categories: tuple[str, ...] = ("kernel", "gpu_memcpy", "gpu_memset")

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU")
        self.device = torch.device("cuda", 0)
        self.name = torch.cuda.get_device_name(self.device)
        self.ceilings = ctypes.CDLL(str(bundle.CEILINGS))

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream)

    def event(self) -> Event:
        event: Event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return event

    def delay(self, microseconds: float) -> None:
        """Keeps the stream busy for at least so long."""
        torch.cuda._sleep(int(microseconds * MOST_CYCLES_PER_US))  # type: ignore[no-untyped-call]

    def synchronize(self) -> None:
        """Raises whatever went wrong on the card, bad data included."""
        kern.synchronize(self.device)
        torch.cuda.synchronize()

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def set_counting(self, is_on: bool) -> None:
        """Switches ncu's collection on or off. rocprofv3 counts all along, so a delay marks its end."""
        if not bundle.IS_HIP:
            switch: Callable[[], None] = torch.cuda.profiler.start if is_on else torch.cuda.profiler.stop
            switch()
        elif not is_on:
            self.delay(1)

    def upload(self, array: Any) -> Tensor:
        return torch.from_numpy(np.asarray(array)).to(self.device)


class HostEvent:
    """The emulator finishes each launch at once, so the host's clock is its clock."""

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return False

    def synchronize(self) -> None:
        """There is nothing to wait for."""

    def elapsed_time(self, end_event: "HostEvent", /) -> float:
        return 1e3 * (end_event.seconds - self.seconds)


class EmulatedCard(Card):
    """For the package of `make python-emulated`, which gives PyTorch's CPU tensors to the CUDA kernels."""

    activity = ProfilerActivity.CPU
    traced_categories = ("user_annotation",)

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.name = "the CUDA emulator"
        self.ceilings = ctypes.CDLL(str(bundle.CEILINGS))
        self.ceilings.emulator_share_host_memory()

    def stream(self) -> int:
        return 0

    def event(self) -> Event:
        return HostEvent()

    def delay(self, microseconds: float) -> None:
        with record_function(DELAY_KERNEL):
            pass

    def synchronize(self) -> None:
        kern.synchronize(self.device)

    def set_counting(self, is_on: bool) -> None:
        """The emulator has no counters."""


def open_card() -> Card:
    return EmulatedCard() if bundle.IS_REHEARSAL else Card()


def download(tensor: Tensor) -> NDArray[Any]:
    """A copy for the CPU's kernels. NumPy allocates it, because NumPy asks for huge pages."""
    array = np.empty(tensor.shape, str(tensor.dtype).removeprefix("torch."))
    torch.from_numpy(array).copy_(tensor)
    return array
