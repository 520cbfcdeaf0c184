"""Threads and devices."""

from __future__ import annotations

import re
import sys

from kern import _native
from kern._types import Device

__version__ = _native.version()


def cpu_isa() -> str:
    """The instruction set of the CPU kernels: "scalar", "neon", "avx2" or "avx512"."""
    return _native.cpu_isa()


def set_num_threads(threads: int) -> None:
    """Lets each CPU call use up to so many threads. At first it is 1.

    Calls on PyTorch's tensors ignore this: they run on PyTorch's threads, and follow its setting.
    """
    _native.set_threads(threads)


def get_num_threads() -> int:
    return _native.get_threads()


def synchronize(device: Device = "cuda") -> None:
    """Waits for kern's calls on a device, and raises the first bad data that they met, as OutOfRangeError.

    GPU calls only enqueue their work, so bad data is otherwise raised by a later call. Call this before you
    keep results, to be sure that none is still to come.
    """
    _native.synchronize(device_number(device))


def device_number(device: Device) -> int:
    """-1 for the CPU. A bare "cuda" is PyTorch's current device, if it has one, or else the first.

    As in PyTorch, "cuda" also names AMD's GPUs.
    """
    name = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", str(device))
    if not name:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if name[1] == "cpu":
        return -1
    if name[2]:
        return int(name[2])
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0
