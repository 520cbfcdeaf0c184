"""Times kern's Python package beside NumPy, eager PyTorch and torch.compile."""

import ctypes
import os
import platform
import sys
from pathlib import Path

# For the benchmark report's types, and the Zipf indices of the GPU kit.
sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("", "gpu")]

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def spare_page_faults() -> None:
    """Puts large tensors on huge pages, and keeps freed memory.

    PyTorch's gradients take hundreds of megabytes a step, and it would spend half its time mapping them.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)


if __name__ == "__main__":
    spare_page_faults()  # before PyTorch loads

    from command import main
    from report.results import run_tool

    run_tool("bench-python", lambda: main(sys.argv[1:]))
