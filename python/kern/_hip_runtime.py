"""Keeps a build with HIP=1 on the same HIP runtime as the program's other libraries.

Two runtimes in one process share neither streams nor memory, and PyTorch's ROCm wheels bring their own. The
loader gives the extension any loaded library that has the soname that it asks for. But PyTorch asks for its
copy by another name, and would load it beside the system's. So PyTorch must be loaded before the extension.
"""

import ctypes
import functools
import importlib
import importlib.util
import os
import struct

STEM = "libamdhip64"
SHT_DYNAMIC, DT_NEEDED = 6, 1


def needed_libraries(path: str) -> list[str]:
    """The sonames that an ELF64 file of this machine asks the loader for."""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            return os.pread(file.fileno(), size, offset)

        table, entry_size, count = struct.unpack("=40xQ10xHH2x", read(0, 64))
        # Each section's type, offset, size, and the number of the section that has its strings.
        sections = list(struct.iter_unpack("=4xI16xQQI20x", read(table, entry_size * count)))
        _, offset, size, link = next(section for section in sections if section[0] == SHT_DYNAMIC)
        entries, strings = read(offset, size), read(*sections[link][1:3])
    starts = (start for tag, start in struct.iter_unpack("=qQ", entries) if tag == DT_NEEDED)
    return [strings[start : strings.index(0, start)].decode() for start in starts]


@functools.cache
def wanted_runtime() -> str | None:
    """The soname of the extension's runtime, or None in a build without HIP."""
    extension = importlib.util.find_spec("kern._native")
    needed = needed_libraries(extension.origin) if extension and extension.origin else []
    return next((name for name in needed if name.startswith(STEM)), None)


def loaded_runtimes() -> list[str]:
    with open("/proc/self/maps", errors="replace") as mappings:
        files = {line[line.index("/") :].rstrip("\n") for line in mappings if "/" in line}
    return sorted(file for file in files if os.path.basename(file).startswith(STEM))


def is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def has_pytorch_for_rocm() -> bool:
    torch = importlib.util.find_spec("torch")
    folders = (torch and torch.submodule_search_locations) or []
    return any(os.path.exists(os.path.join(folder, "lib", "libtorch_hip.so")) for folder in folders)


def prepare_for_extension() -> None:
    """Lets PyTorch load its runtime first, and refuses to go on if the extension would then load a second."""
    wanted = wanted_runtime()
    if not wanted:
        return
    if not loaded_runtimes() and has_pytorch_for_rocm():
        importlib.import_module("torch")
    if (loaded := loaded_runtimes()) and not is_loaded(wanted):
        raise ImportError(
            f"this build of kern needs {wanted}, but the program's HIP runtime is {loaded[0]}, which has "
            "another major version. Install kern again with HIP=1, and with HIPCC set to that version's hipcc"
        )


@functools.cache
def require_one_runtime(library: str) -> None:
    """Call it before using an array of `library` on a GPU. Once it has passed, it does not look again."""
    if wanted_runtime() and len(loaded := loaded_runtimes()) > 1:
        raise RuntimeError(
            f"kern cannot use the arrays of {library}, since the program has loaded several HIP runtimes, "
            f"which share no streams or memory: {' and '.join(loaded)}. Import PyTorch before all else"
        )


prepare_for_extension()
