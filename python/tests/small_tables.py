"""A fused table whose rows start as 1, with a rate of 0.1, for tests that follow single steps."""

import pytest
import torch
from torch import nn

import kern
from kern.torch import EmbeddingBags

ROW_0 = torch.tensor([[0]])
eager_and_compiled = pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])


def ones(kind="sgd", **options):
    optimizer = kern.Optimizer(kind) if isinstance(kind, str) else kind
    module = EmbeddingBags([(2, 1)], optimizer=optimizer, learning_rate=0.1, **options)
    nn.init.ones_(module.weights[0])
    return module


def rows(module):
    return pytest.approx(module.weights[0].flatten().tolist(), abs=1e-6)


def as_called(module, is_compiled):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", fullgraph=True) if is_compiled else module
