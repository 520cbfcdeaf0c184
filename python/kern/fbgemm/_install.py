"""The switch: makes `fbgemm_gpu` and `torch.ops.fbgemm` kern's, in this process and in its workers."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from ._after_import import AfterImport
from ._finder import Finder
from ._workers import call_first_in_workers


def install() -> None:
    """Makes `import fbgemm_gpu` and `torch.ops.fbgemm` give kern's stand-ins. A second call does nothing.

    The workers that multiprocessing starts afterwards make the same switch, whatever their start method.
    Raises RuntimeError if the real fbgemm_gpu is loaded already, as it is once TorchRec has been imported.
    """
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    from . import _namespace  # which imports PyTorch, as `python -m kern.fbgemm` need not

    if "fbgemm_gpu" in sys.modules or _namespace.has_real_operators():
        raise RuntimeError(
            "kern.fbgemm.install() came too late: the real fbgemm_gpu is loaded, and cannot be unloaded. "
            "Call it before anything imports torchrec or fbgemm_gpu, "
            "or start the program with `python -m kern.fbgemm`."
        )
    importlib.import_module("._ops", __package__)
    _namespace.explain_missing_operators()
    Finder().activate()
    _correct_torchrec()
    call_first_in_workers(install)


def _correct_torchrec() -> None:
    from . import _torchrec_means as means
    from . import _torchrec_parameters as parameters
    from . import _torchrec_shards as shards

    corrections: dict[str, list[Callable[[Any], None]]] = {
        "torchrec.distributed.embedding": [parameters.tie_sharded_sequences],
        "torchrec.distributed.embeddingbag": [means.correct_training, parameters.tie_sharded_bags],
        "torchrec.distributed.quant_embedding": [shards.fill_sharded_sequences],
        "torchrec.distributed.quant_embeddingbag": [shards.fill_sharded_bags],
        "torchrec.distributed.sharding.rw_sharding": [means.refuse_in_serving],
        "torchrec.modules.fused_embedding_modules": [parameters.tie_unsharded],
    }
    sys.meta_path.insert(0, AfterImport(corrections))
