import contextlib
import gc

import numpy as np
import pytest

import kern
from kern import _hip_runtime, _libraries

IS_EMULATED = hasattr(_libraries, "IS_EMULATED")  # see emulated/seam.c
IS_HIP = _libraries.IS_HIP if IS_EMULATED else bool(_hip_runtime.wanted_runtime())


@pytest.fixture
def device():
    """The torch.device whose tensors go to kern's GPU kernels. A test must leave no bad data unreported."""
    import torch

    if not IS_EMULATED and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(1)
    yield torch.device("cpu") if IS_EMULATED else torch.device("cuda", 0)
    kern.synchronize()


@pytest.fixture
def new_stream(device):
    """Makes a context manager, in which calls go to a new stream. It is ordered with the current one."""
    import torch

    @contextlib.contextmanager
    def on_gpu():
        outer, stream = torch.cuda.current_stream(), torch.cuda.Stream()
        stream.wait_stream(outer)
        with torch.cuda.stream(stream):
            yield
        outer.wait_stream(stream)

    return _libraries.EmulatedStream if IS_EMULATED else on_gpu


def pytest_collection_modifyitems(config, items):
    if IS_EMULATED:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("hardware")])
        items[:] = [item for item in items if not item.get_closest_marker("hardware")]


def pytest_collection_finish():
    """Spares each later garbage collection a search of all that the tests have imported."""
    gc.collect()
    gc.freeze()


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
