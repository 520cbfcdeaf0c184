"""Converted tables stand wherever nn.Embedding and nn.EmbeddingBag stood."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, convert

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*nested tensors", "ignore:.*torch.jit.* is (deprecated|not supported)"
)
IDS, OFFSETS = torch.tensor([3, 1, 1, 0, 8, 2]), torch.tensor([0, 1, 3, 3, 6])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def assert_near(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0.05)


def jagged(values):
    return torch.nested.nested_tensor_from_jagged(values, OFFSETS)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_bag_takes_jagged_ids(mode):
    layer = nn.EmbeddingBag(9, 4, mode=mode, padding_idx=1)
    weights = jagged(torch.rand(6)) if mode == "sum" else None
    assert_near(convert(layer)(jagged(IDS), None, weights), layer(jagged(IDS), None, weights))


def test_a_bag_skips_the_gaps_of_jagged_ids():
    layer, lengths = nn.EmbeddingBag(9, 4), torch.tensor([1, 1, 0, 2])
    with_gaps = torch.nested.nested_tensor_from_jagged(IDS, OFFSETS, lengths)
    assert_near(convert(layer)(with_gaps), layer(IDS[[0, 1, 3, 4]], torch.tensor([0, 1, 2, 2])))


def test_a_bag_refuses_other_nested_inputs():
    converted = convert(nn.EmbeddingBag(9, 4, mode="sum"))
    with pytest.raises(ValueError, match="must have the jagged layout"):
        converted(torch.nested.nested_tensor([IDS, IDS[:2]]))
    with pytest.raises(ValueError, match="must be nested with the same offsets"):
        converted(jagged(IDS), None, torch.rand(6))


def test_an_embedding_takes_nested_ids():
    layer = nn.Embedding(9, 4).requires_grad_(False)
    ours, theirs = convert(layer)(jagged(IDS)), layer(jagged(IDS))
    assert (ours - theirs).values().abs().max() < 0.05  # which needs the same ragged dimension
    strided = torch.nested.nested_tensor([IDS, IDS[:2]])
    assert_near(convert(layer)(strided).unbind(), layer(strided).unbind())


@pytest.mark.parametrize("layer", [nn.Embedding(9, 4), nn.EmbeddingBag(9, 4, padding_idx=1)], ids=str)
def test_autocast_and_graphs_of_a_lone_table(layer):
    converted, ids = convert(layer), IDS.view(2, 3)
    with torch.autocast("cpu"):
        assert_near(converted(ids), layer(ids))
    for capture in (torch.fx.symbolic_trace, torch.jit.script):
        assert torch.equal(capture(converted)(ids), converted(ids))


@pytest.mark.parametrize("capture", [lambda layer: layer, torch.jit.script], ids=["eager", "script"])
@pytest.mark.parametrize("include_last_offset", [False, True])
def test_per_sample_weights_get_their_gradient(include_last_offset, capture):
    layer = nn.EmbeddingBag(9, 4, mode="sum", padding_idx=8, include_last_offset=include_last_offset)
    converted, outer = capture(convert(layer)), torch.rand(4, 4)
    for inputs in (IDS, OFFSETS if include_last_offset else OFFSETS[:-1]), (IDS[:4, None].repeat(1, 2), None):
        layer.include_last_offset &= inputs[1] is not None  # with which PyTorch 2.8 loses a matrix's last bag
        weights = torch.rand(inputs[0].shape, requires_grad=True)
        assert_near(
            *(torch.autograd.grad(each(*inputs, weights), weights, outer) for each in (converted, layer))
        )


def test_many_tables_refuse_the_gradient_of_sample_weights_and_can_be_captured():
    converted = convert(EmbeddingBags([(9, 4), (9, 2)]))
    result = converted(IDS, OFFSETS, torch.ones(6, requires_grad=True))
    with pytest.raises(NotImplementedError, match="sample_weights of a QuantizedEmbeddingBags"):
        result.sum().backward()
    assert torch.equal(torch.jit.script(converted)(IDS, OFFSETS), result)
    assert torch.equal(
        torch.fx.symbolic_trace(nn.Sequential(converted))(IDS.view(2, 3)), converted(IDS.view(2, 3))
    )


@pytest.mark.parametrize("cls", [nn.Embedding, nn.EmbeddingBag])
def test_a_tables_weight_is_lazy_and_read_only(cls, monkeypatch):
    layer = cls(9, 4, dtype=torch.bfloat16)
    converted = convert(layer)
    assert_near(nn.functional.linear(layer.weight, converted.weight) / 4, layer.weight @ layer.weight.T / 4)
    writes = [
        lambda: converted.weight.data.add_(1),
        lambda: converted.weight[1].zero_(),
        lambda: nn.init.zeros_(converted.weight),
        lambda: setattr(converted, "weight", layer.weight),
        lambda: setattr(converted, "weight", convert(layer).weight),
    ]
    for write in writes:
        with pytest.raises(RuntimeError, match="read-only"):
            write()
    monkeypatch.delattr(kern, "embedding_bag")  # without which no row can be expanded
    assert (converted.weight.dtype, converted.weight.shape) == (torch.bfloat16, (9, 4))


class TiedHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4)

    def forward(self, ids):
        return nn.functional.linear(self.words(ids), self.words.weight)


@pytest.mark.parametrize(
    "capture",
    [
        torch.fx.symbolic_trace,
        torch.jit.script,
        lambda model: torch.jit.trace(model, IDS),
        lambda model: torch.export.export(model, (IDS,)).module(),
        lambda model: torch.compile(model, fullgraph=True, backend="eager"),
    ],
    ids=["fx", "script", "trace", "export", "compile"],
)
def test_a_captured_parent_reads_the_table_as_it_is_now(capture):
    model = convert(TiedHead())
    graph = capture(model)
    model.load_state_dict(TiedHead().state_dict())
    assert torch.equal(graph(IDS), model(IDS))
