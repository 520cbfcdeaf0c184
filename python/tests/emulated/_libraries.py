# The emulated package appends this file to kern/_libraries.py: see seam.c.
import ctypes
import os
import threading

IS_EMULATED = True
_extension = os.path.join(os.path.dirname(__file__), "_native.abi3.so")
_runtime = ctypes.CDLL(_extension)
_thread = threading.local()
IS_HIP = hasattr(_runtime, "hipMalloc")
os.environ["KERN_ROCBLAS" if IS_HIP else "KERN_CUBLAS"] = _extension  # which holds the emulator's stand-in


def runtime_function(name: str) -> object:
    return getattr(_runtime, ("hip" if IS_HIP else "cuda") + name)


class EmulatedStream:
    """A stream of the emulator, which is current in a `with` block, and is destroyed with this object."""

    def __init__(self) -> None:
        self._handle, self._destroy = ctypes.c_void_p(), runtime_function("StreamDestroy")
        runtime_function("StreamCreate")(ctypes.byref(self._handle))

    def __enter__(self) -> None:
        self._outer, _thread.stream = current_stream(None, 0), self._handle.value

    def __exit__(self, *error: object) -> None:
        _thread.stream = self._outer

    def __del__(self) -> None:
        self._destroy(self._handle)


def current_stream(model: object, device: int) -> int:
    return getattr(_thread, "stream", 0)
