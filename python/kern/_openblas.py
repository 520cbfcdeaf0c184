"""Shows gemm() the OpenBLAS that pip installs with this package."""

import importlib.util
import os
from pathlib import Path

from kern import _native


def prefer_packaged_openblas() -> None:
    """Names the library of scipy-openblas32, if that is installed. The first gemm() on the CPU loads it.

    Importing that package would start the library's threads, and make its symbols global, where they would
    take the place of those in SciPy's own copy.
    """
    package = importlib.util.find_spec("scipy_openblas32")
    if package and package.origin:
        for file in Path(package.origin).with_name("lib").glob("libscipy_openblas*.so"):
            _native.prefer_openblas(os.fsencode(file))
