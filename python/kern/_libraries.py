"""What the native module needs from array libraries beyond DLPack. Only NumPy is imported here."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from kern._hip_runtime import require_one_runtime

HOST_DEVICES = (1, 3, 11)  # DLPack's ordinary memory, and the pinned memory of CUDA and of ROCm
FP8_NAMES = "float8_e4m3fn", "float8_e5m2"
# In the order of kern_dtype.
DTYPE_NAMES = "float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64", *FP8_NAMES


def find_torch() -> tuple[Any, ...] | None:
    """What python/native/torch.c takes from PyTorch, or None if the program has not imported PyTorch."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "Tensor") or torch is None:
        return None
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    address = (
        parallel and torch.backends.openmp.is_available() and ctypes.cast(parallel, ctypes.c_void_p).value
    )
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    return (
        torch.Tensor,
        torch.get_num_threads,
        torch.Tensor.is_neg,
        torch.Tensor.is_conj,
        torch._C._is_tracing,
        # The public wrapper is Python code, in which an interrupt could land between a write and its report.
        torch._C._increment_version,
        torch._C._dynamo.guards._empty_strided_cpu,
        tuple(getattr(torch, name) for name in DTYPE_NAMES),
        exchange,
        address or 0,
    )


def torch_of(x: object) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(x, torch.Tensor) else None


def require_unmasked(name: str, x: object) -> None:
    """Refuses a masked array, whose memory still holds the values that its mask hides."""
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise TypeError(
            f"{name} is a masked array, and kern reads no masks: use its filled() or compressed()"
        )


def require_no_gradient(out: Any) -> None:
    """Refuses a tensor whose history autograd would go on using, though kern has replaced its values."""
    if out.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError("out requires a gradient, which kern's functions do not record: detach() it")


def is_on_host(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) or x.__dlpack_device__()[0] in HOST_DEVICES


def gpu_library_of(x: object) -> Any:
    """The module of a GPU's array, needed because DLPack can neither allocate nor name a current stream."""
    if torch := torch_of(x):
        return torch
    if (cupy := sys.modules.get("cupy")) and isinstance(x, cupy.ndarray):
        return cupy
    raise TypeError(
        f"GPU arrays must be PyTorch's or CuPy's, not {type(x).__name__}: use their from_dlpack()"
    )


def export(x: Any) -> object:
    """A DLPack capsule, or None if `x` is no tensor."""
    if torch := torch_of(x):
        return torch.utils.dlpack.to_dlpack(x)
    if not hasattr(x, "__dlpack__"):
        return None
    # No wait is needed, since kern joins the library's own stream. Of DLPack's special numbers, only this one
    # means the same on CUDA and on ROCm.
    stream = None if is_on_host(x) else -1
    try:
        return x.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return x.__dlpack__(stream=stream)


def bytes_of_fp8(x: Any) -> tuple[object, str] | None:
    """A view of an FP8 array as uint8, and the name of its type. None for any other array."""
    name = dtype_name(x.dtype)
    if name not in FP8_NAMES:
        return None
    torch = torch_of(x)
    return x.view(torch.uint8 if torch else np.uint8), name


def copy(x: Any) -> object:
    """A dense, aligned copy."""
    if torch := torch_of(x):
        return x.detach().clone(memory_format=torch.contiguous_format)
    if is_on_host(x):
        return np.array(x if isinstance(x, np.ndarray) else np.from_dlpack(x), order="C")
    return gpu_library_of(x).array(x, order="C")


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> object:
    """An uninitialized result on the device of `like`. A `dtype` of "" takes the type of `like`."""
    if not isinstance(like, np.ndarray):
        if torch := torch_of(like):
            return torch.empty(
                shape, dtype=getattr(torch, dtype) if dtype else like.dtype, device=like.device
            )
        if not is_on_host(like):
            with like.device:
                return gpu_library_of(like).empty(shape, dtype or like.dtype)
        like = like if dtype else np.from_dlpack(like)
    if dtype == "bfloat16":
        raise TypeError("only a PyTorch tensor can be given a bfloat16 result")
    if dtype in FP8_NAMES and "ml_dtypes" not in sys.modules:
        raise TypeError(f"NumPy has no {dtype} until the program imports ml_dtypes")
    return np.empty(shape, dtype or like.dtype)


def adopt(like: Any, result: np.ndarray[Any, Any]) -> object:
    """Converts a result to the library of `like`. For NumPy, one without dimensions becomes a scalar."""
    if isinstance(like, np.ndarray | np.generic):
        return result[()]
    return like.__array_namespace__().from_dlpack(result) if hasattr(like, "__array_namespace__") else result


def current_stream(like: object, device: int) -> int:
    if torch := torch_of(like):
        require_one_runtime("PyTorch")
        return int(torch._C._cuda_getCurrentRawStream(device))  # as Triton does: no Stream object is made
    cupy = gpu_library_of(like)
    require_one_runtime("CuPy")
    with cupy.cuda.Device(device):
        return int(cupy.cuda.get_current_stream().ptr)


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: Any) -> str:
    name = str(dtype)
    return name.removeprefix("torch.") if name.startswith("torch.") else np.dtype(dtype).name
