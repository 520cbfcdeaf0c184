import numpy as np
import pytest

from kern import _libraries

IS_EMULATED = hasattr(_libraries, "IS_EMULATED")  # see emulated/seam.c


@pytest.fixture
def device():
    """The torch.device whose tensors go to kern's CUDA kernels."""
    import torch

    if IS_EMULATED:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


class Foreign:
    """A tensor of some third library, which has only DLPack and the array API's way back from it."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    def __array__(self, dtype=None, copy=None):
        return self.array

    @staticmethod
    def from_dlpack(x):
        return Foreign(np.from_dlpack(x))

    @property
    def ndim(self):
        return self.array.ndim


@pytest.fixture(params=["numpy", "torch", "foreign"])
def kind(request):
    """Gives a NumPy array's memory as each kind of array."""
    import torch

    return {"numpy": np.asarray, "torch": torch.from_numpy, "foreign": Foreign}[request.param]
