"""Comparing kern.torch.Embedding and kern.torch.EmbeddingBag with PyTorch's, on any device."""

import json

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kern
import kern.torch

INDICES, STARTS = torch.tensor([3, 1, 1, 0, 8, 2, 1, 8, 1, 5, 5, 3]), torch.tensor([0, 1, 3, 3, 7])

OPTIONS = [
    {},
    {"sparse": True},
    {"padding_idx": 1},
    {"padding_idx": -1, "sparse": True},
    {"max_norm": 1.5, "norm_type": 1.0},
    {"dtype": torch.bfloat16, "padding_idx": 0},
    {"dtype": torch.float16, "sparse": True},
]


@pytest.fixture(autouse=True)
def kern_takes_few_indices(monkeypatch):
    for name in "_FEW_INDICES", "_FEW_INDICES_IF_SPARSE":
        monkeypatch.setattr(kern.torch._table_layers, name, 0)


def twins(name, **options):
    """kern's layer and PyTorch's, with one state. Sums of their small whole numbers are exact in any type."""
    torch.manual_seed(1)
    ours, theirs = getattr(kern.torch, name)(9, 6, **options), getattr(nn, name)(9, 6, **options)
    with torch.no_grad():
        theirs.weight.copy_(torch.randint(-4, 5, (9, 6)))  # the padding's row too
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def bag_inputs(layer):
    """Every form of a batch, as the arguments of forward()."""
    device, dtype = layer.weight.device, layer.weight.dtype
    indices, offsets = INDICES.to(device), STARTS.to(device)
    if layer.include_last_offset:
        offsets = nn.functional.pad(offsets, (0, 1), value=12)
    yield indices, offsets
    yield indices.int(), offsets.int()
    yield indices.repeat_interleave(2)[::2], offsets.int()
    yield (indices.view(3, 4),)
    yield indices[:0], offsets * 0
    if layer.mode == "sum":
        weights = (torch.arange(12, device=device) % 5 - 2).to(dtype)
        yield indices, offsets, weights
        yield indices.view(4, 3), None, weights.view(4, 3).clone().requires_grad_()


def outcome(layer, inputs, call=None):
    """The output, the gradients and the table after a call."""
    output = (layer if call is None else call)(*inputs)
    values = output.values() if output.is_nested else output
    upstream = (
        (torch.arange(values.numel(), device=values.device) % 7 - 3).view(values.shape).to(values.dtype)
    )
    wanted = [x for x in (layer.weight, *inputs) if x is not None and x.requires_grad]
    gradients = torch.autograd.grad(values, wanted, upstream)
    return values, [(g.is_sparse, g.to_dense()) for g in gradients], layer.weight


def assert_alike(ours, theirs, inputs, on_kern=True):
    with kern.profile(max_bytes=1 << 16) as profile:
        found = outcome(ours, inputs)
    tolerance = {} if ours.weight.itemsize > 2 else {"rtol": 0.01, "atol": 0.03}  # PyTorch rounds each term
    assert_close(found, outcome(theirs, inputs), **tolerance)
    calls = {event["name"] for event in json.loads(profile.trace())["traceEvents"]}
    sums_nothing = isinstance(ours, nn.Embedding) and ours.sparse
    assert ("kern_embedding_forward" in calls) == on_kern
    assert ("kern_embedding_backward" in calls) == (on_kern and not sums_nothing)


def compare_bags(**options):
    ours, theirs = twins("EmbeddingBag", **options)
    for inputs in bag_inputs(ours):
        # With that option, PyTorch 2.8 drops the last row of a matrix.
        theirs.include_last_offset = ours.include_last_offset and inputs[0].ndim == 1
        assert_alike(ours, theirs, inputs)


def compare_rows(**options):
    ours, theirs = twins("Embedding", **options)
    indices = INDICES.to(ours.weight.device)
    for input in (
        indices,
        indices.int().view(2, 3, 2),
        indices.view(3, 4).T,
        indices[1],
        indices[:0].view(2, 0),
    ):
        if input.ndim > 0 or not ours.sparse:  # PyTorch cannot take the padding out of a single index
            assert_alike(ours, theirs, [input])
    ours(indices).add_(1).sum().backward()
