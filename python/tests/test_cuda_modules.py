"""kern.torch on CUDA, against the bits that the CPU's kernels give for NumPy's arrays."""

import numpy as np
import pytest
import torch

import kern
from kern.torch import EmbeddingBags

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("cache", [None, 0.5])
def test_a_step(device, cache):
    module = EmbeddingBags([(100, 8)], optimizer=kern.Optimizer(), cache=cache, device=device)
    table, indices = module.weights[0].cpu().numpy().copy(), np.array([[1, 2], [2, 99]])
    module(torch.from_numpy(indices).to(device)).sum().backward()
    kern.embedding_update([table], kern.Bags(indices), np.ones((2, 8), np.float32), 0.01)
    assert np.array_equal(module.weights[0].cpu().numpy(), table)
    module(torch.tensor([[100]], device=device))
    with pytest.raises(kern.OutOfRangeError):
        kern.synchronize()
