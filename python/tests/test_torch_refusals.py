"""A converted table refuses what the float one does, with an exception of the same class."""

import pytest
import torch
from torch import nn, tensor

import kern
from kern.torch import convert

INDICES, OFFSETS, WEIGHTS = tensor([0, 1, 2]), tensor([0, 3]), torch.ones(3)

BAD_BAGS = {
    "index -1": (tensor([0, -1, 2]), OFFSETS),
    "index -1 as int32": (tensor([0, -1, 2]).int(), OFFSETS.int()),
    "index -1 in a matrix": (tensor([[0, -1, 2], [0, 1, 2]]),),
    "index -2": (tensor([0, -2, 2]), OFFSETS),
    "an index past the table": (tensor([0, 3, 2]), OFFSETS),
    "a first offset of 1": (INDICES, tensor([1, 3])),
    "an offset past the indices": (INDICES, tensor([0, 4])),
    "float indices": (INDICES.float(), OFFSETS),
    "float offsets": (INDICES, OFFSETS.float()),
    "indices of bytes": (INDICES.byte(), OFFSETS.byte()),
    "no offsets": (INDICES,),
    "a matrix with offsets": (INDICES[None], OFFSETS),
    "a matrix of offsets": (INDICES, OFFSETS[None]),
    "a single offset": (INDICES, tensor(0)),
    "a single index": (tensor(0), OFFSETS),
    "three dimensions": (INDICES[None, None],),
    "too few weights": (INDICES, OFFSETS, WEIGHTS[:2]),
    "weights of another shape": (INDICES[None], None, WEIGHTS[:, None]),
    "weights of another type": (INDICES, OFFSETS, WEIGHTS.double()),
}


def assert_both_refuse(layer, *inputs):
    with pytest.raises((RuntimeError, ValueError, IndexError)) as theirs:
        layer(*inputs)
    with pytest.raises(theirs.type):
        convert(layer)(*inputs)


@pytest.mark.parametrize("case", BAD_BAGS)
@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize(("mode", "padding_idx"), [("sum", None), ("mean", None), ("mean", 2)])
def test_a_bag(case, include_last_offset, mode, padding_idx):
    layer = nn.EmbeddingBag(3, 4, mode=mode, include_last_offset=include_last_offset, padding_idx=padding_idx)
    assert_both_refuse(layer, *BAD_BAGS[case])


def test_a_mean_with_weights():
    assert_both_refuse(nn.EmbeddingBag(3, 4, mode="mean"), INDICES, OFFSETS, WEIGHTS)


def test_offsets_that_lack_even_their_end():
    assert_both_refuse(nn.EmbeddingBag(3, 4, include_last_offset=True), INDICES, OFFSETS[:0])


@pytest.mark.parametrize(
    "indices", [tensor(-1), tensor([[0], [-1]]).int(), tensor([3]), tensor([1.0]), tensor([True])], ids=str
)
@pytest.mark.parametrize("padding_idx", [None, -1])
def test_an_embedding(indices, padding_idx):
    assert_both_refuse(nn.Embedding(3, 4, padding_idx=padding_idx), indices)


def test_a_bad_index_is_also_kerns_own_error_and_is_named():
    with pytest.raises(kern.OutOfRangeError, match="position 1: index -1 is"):
        convert(nn.EmbeddingBag(3, 4))(*BAD_BAGS["index -1"])
