"""Converted tables on CUDA, where bad data is found on the device and raised later."""

import pytest
import torch
from torch import nn

import kern
from kern.torch import convert

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (nn.Embedding(3, 4), ([0, -1],), "position 1: index -"),
        (nn.EmbeddingBag(3, 4), ([0, -1, 2], [0, 2]), "position 1: index -"),
        (nn.EmbeddingBag(3, 4, padding_idx=0), ([0, -1, 2], [0, 2]), "position 1: index -"),
        (nn.EmbeddingBag(3, 4), ([0, 1, 2], [1, 2]), "offsets run from 1"),
        (nn.EmbeddingBag(3, 4, padding_idx=0), ([0, 1, 2], [0, 9]), "offsets"),
    ],
)
def test_what_the_float_layer_refuses_is_raised_without_a_wait(device, layer, inputs, message, dtype):
    converted = convert(layer, device=device)
    converted(*(torch.tensor(values, dtype=dtype, device=device) for values in inputs))
    with pytest.raises(kern.OutOfRangeError, match=message):
        kern.synchronize()


def test_padding_is_no_error(device):
    layer, indices, offsets = (
        nn.EmbeddingBag(3, 4, padding_idx=0),
        torch.tensor([0, 1, 2]),
        torch.tensor([0, 2]),
    )
    result = convert(layer, device=device)(indices.to(device), offsets.to(device))
    torch.testing.assert_close(result.cpu(), layer(indices, offsets), rtol=0, atol=0.04)


def test_padded_rows(device):
    packed = kern.pack_rows(torch.randn(5, 16, device=device), "tbe_q8")
    padded, indices = nn.functional.pad(packed, (0, 12), value=255), torch.randint(5, (3, 2), device=device)
    for read in (kern.unpack_rows, lambda rows, **options: kern.embedding_bag(rows, indices, **options)):
        assert torch.equal(read(padded, format="tbe_q8", dim=16), read(packed, format="tbe_q8", dim=16))
