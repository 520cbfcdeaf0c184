"""Stands in for the package fbgemm_gpu and its operators, so that unmodified TorchRec runs on kern.

    import kern.fbgemm
    kern.fbgemm.install()

Importing this package changes nothing by itself. docs/torchrec.md is the guide.
"""

from ._install import install

__all__ = ["install"]
