"""Quantized tables and layers, and convert(), against the float modules that they replace."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, QuantizedEmbeddingBags, QuantizedLinear, convert

INDICES, OFFSETS = torch.tensor([3, 1, 1, 0, 8, 2]), torch.tensor([0, 1, 3, 3, 6])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def assert_near(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0.04)


@pytest.mark.parametrize("format", ["q8", "q4", "tbe_q2", "hfp8_e4m3"])
@pytest.mark.parametrize("pooling", ["mean", "none"])
def test_quantized_bags_look_up_the_packed_values(format, pooling):
    module = EmbeddingBags(
        [(9, 5), (4, 8)], feature_tables=[1, 0], pooling=pooling, optimizer=kern.Optimizer()
    )
    quantized, factors = QuantizedEmbeddingBags.from_float(module, format), torch.rand(6)
    for table in module.weights:
        table.copy_(kern.unpack_rows(kern.pack_rows(table, format), format, dim=table.shape[1]))
    assert_close(quantized(INDICES, OFFSETS, factors), module(INDICES, OFFSETS, factors))


def test_quantized_bags_refuse_another_format():
    with pytest.raises(RuntimeError, match="saved as 'tbe_q4'"):
        QuantizedEmbeddingBags([(3, 4)], "q4").load_state_dict(
            QuantizedEmbeddingBags([(3, 4)], "tbe_q4").state_dict()
        )
    with pytest.raises(TypeError, match="see convert"):
        QuantizedEmbeddingBags.from_float(nn.EmbeddingBag(3, 4))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize("padding_idx", [None, -8])
def test_a_converted_bag_is_called_as_before(mode, include_last_offset, padding_idx):
    table = torch.randn(9, 5)  # whose padding row is not zeros
    layer = nn.EmbeddingBag.from_pretrained(
        table, mode=mode, include_last_offset=include_last_offset, padding_idx=padding_idx
    )
    converted = convert(layer)
    assert isinstance(converted, QuantizedEmbeddingBags)
    offsets = OFFSETS if include_last_offset else OFFSETS[:-1]
    for call in [(INDICES, offsets), (INDICES.int(), offsets.int()), (INDICES.view(2, 3),)]:
        factors = torch.rand(call[0].shape) if mode == "sum" else None
        if len(call) == 1:
            layer.include_last_offset = False  # with which PyTorch 2.8 loses a matrix's last bag
        assert_near(converted(*call, per_sample_weights=factors), layer(*call, per_sample_weights=factors))
    assert_near(converted.weight, table)


def test_a_converted_embedding_is_called_as_before():
    layer = nn.Embedding(9, 5, padding_idx=1, dtype=torch.bfloat16)
    converted = convert(layer)
    for indices in (INDICES[0], INDICES[:0], INDICES.view(1, 2, 3).mT):
        assert_near(converted(input=indices), layer(indices))
    assert_near(converted.float().weight, layer.weight.float())
    with pytest.raises(IndexError):
        converted(torch.tensor([9]))


class Tied(nn.Module):
    """Shares a weight between layers and a layer between names, and reads a weight itself."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.head.weight = self.words.weight
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.twice = nn.Sequential(*[nn.Linear(8, 8)] * 2)

    def forward(self, indices):
        x = self.twice(self.encoder(self.words(indices)))
        return self.head(x.to(self.head.weight.dtype)) + x @ self.words.weight.T


@pytest.mark.parametrize("inplace", [False, True])
@torch.no_grad()
def test_convert_a_model(inplace):
    model = Tied().eval()
    expected = model(INDICES[None])
    converted = convert(model, inplace=inplace)
    assert (converted is model) == inplace == isinstance(model.head, QuantizedLinear)
    assert converted.twice[0] is converted.twice[1] and isinstance(converted.twice[0], QuantizedLinear)
    assert all(parameter.ndim == 1 for parameter in converted.parameters())
    assert not any(module.training for module in converted.modules())
    assert_close(converted(INDICES[None]), expected, rtol=0, atol=0.1)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16])
def test_convert_keeps_weights_tied(dtype):
    model = nn.ModuleList([nn.Embedding(9, 8), nn.EmbeddingBag(9, 8), nn.Linear(8, 9), nn.Linear(8, 9)])
    for layer in model:
        layer.weight = model[0].weight
    words, bag, first, second = convert(model, dtype=dtype)
    assert words.weights[0] is bag.weights[0] and first.packed_weight is second.packed_weight
    x = torch.eye(8)
    assert_near([first(x), second(x)], [model[2](x), model[3](x)])  # each has its own bias
    assert_near(bag(INDICES[None]), model[1](INDICES[None]))


@pytest.mark.parametrize("option", [{"model": {}}, {"format": "q3"}, {"range": "all"}, {"dtype": "int8"}])
def test_convert_refuses_an_option_that_no_layer_would_use(option):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))} must be"):
        convert(**{"model": nn.ReLU()} | option)


def test_convert_where_asked():
    converted = convert(Tied(), dtype=torch.float16, where=lambda name, layer: name == "head")
    assert converted.head.packed_dtype == torch.float16
    assert type(converted.words) is nn.Embedding and type(converted.twice[0]) is nn.Linear


def test_convert_leaves_what_would_differ():
    hooked, watched, replaced = (nn.Linear(2, 2) for _ in range(3))
    watched.register_full_backward_hook(print)
    hooked.register_forward_hook(lambda module, args, result: -result)
    replaced.forward = torch.neg
    layers = [
        hooked,
        watched,
        replaced,
        type("Subclass", (nn.Linear,), {})(2, 2),
        nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)),
        nn.Linear(2, 2, dtype=torch.float64),
        nn.Linear(40000, 1),
        nn.EmbeddingBag(3, 2, mode="max"),
        nn.Embedding(3, 2, max_norm=1),
    ]
    with pytest.warns(kern.torch.FloatLayersWarning, match="left 9 in float"):
        assert list(convert(nn.ModuleList(layers), inplace=True)) == layers


@torch.no_grad()
def test_a_converted_model_loads_into_one_from_the_meta_device():
    converted = convert(Tied().eval(), format="q4")
    with torch.device("meta"):
        empty = convert(Tied().eval(), format="q4")
    empty.load_state_dict(converted.state_dict(), assign=True)
    for other in (empty, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert torch.equal(other(INDICES[None]), converted(INDICES[None]))
