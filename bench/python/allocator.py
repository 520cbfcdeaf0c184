"""Settings of the memory allocators, which every timed process makes first."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def spare_page_faults() -> None:
    """Puts large tensors on huge pages, and keeps freed memory.

    PyTorch's gradients take hundreds of megabytes a step, and it would spend half its time mapping them.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
