"""The switch: makes `fbgemm_gpu` and `torch.ops.fbgemm` kern's in this process."""

import importlib.util
import sys

from ._finder import Finder


def install() -> None:
    """Makes `import fbgemm_gpu` and `torch.ops.fbgemm` give kern's stand-ins. A second call does nothing.

    Raises RuntimeError if the real fbgemm_gpu is loaded already, as it is once TorchRec has been imported.
    """
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if "fbgemm_gpu" in sys.modules:
        raise RuntimeError(
            "kern.fbgemm.install() came too late: the real fbgemm_gpu is loaded, and cannot be unloaded. "
            "Call it before anything imports torchrec or fbgemm_gpu, "
            "or start the program with `python -m kern.fbgemm`."
        )
    if importlib.util.find_spec("._ops", __package__):
        importlib.import_module("._ops", __package__)
    Finder().activate()
