"""Python runs this as it starts, in a program that `python -m kern.fbgemm` launched and in its descendants.

It imports neither kern nor PyTorch until the program imports fbgemm_gpu. So a program still sets
OMP_NUM_THREADS and the like before they load, and a child that has no use for them pays nothing.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class InstallOnImport:
    """A finder and a loader. Their base classes in importlib.abc would slow every start down."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "fbgemm_gpu":
            return None
        return ModuleSpec(name, self, origin="kern.fbgemm", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever sys.modules holds afterwards, and install() puts the stand-in there.
        del sys.modules[module.__name__]
        importlib.import_module("kern.fbgemm").install()


def run_the_hidden_sitecustomize() -> None:
    """The system or the user may have a module of this name too, further along the path."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this_module = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, InstallOnImport())
    run_the_hidden_sitecustomize()
