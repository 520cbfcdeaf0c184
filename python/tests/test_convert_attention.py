"""Converted attention and transformers, against the float ones. Weights of float16 leave a small error."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kern.torch import convert

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*nested.tensor", "ignore:Support for mismatched", "error::kern.torch.FloatLayersWarning"
)
BATCH, HEADS, WIDTH = 3, 2, 8
PADDING = torch.arange(5) >= torch.tensor([[5], [2], [3]])
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def pair(layer, dtype=torch.float16, **options):
    for parameter in layer.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) / 4  # biases start as zeros, and norms as ones
    return layer.eval(), convert(layer.eval(), dtype=dtype, **options)


def assert_near(ours, theirs, error=5e-3):
    assert_close(ours, theirs, rtol=0, atol=error)


@pytest.mark.parametrize("layout", ["batch first", "sequence first", "unbatched"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False},
        {"kdim": 6, "vdim": 3},
        {"add_bias_kv": True},
        {"add_zero_attn": True, "add_bias_kv": True},
    ],
    ids=str,
)
@torch.no_grad()
def test_attention_takes_every_mask(options, layout):
    layer, converted = pair(
        nn.MultiheadAttention(WIDTH, HEADS, 0.5, batch_first=layout == "batch first", **options)
    )
    inputs = [torch.randn(BATCH, *shape) for shape in ((4, WIDTH), (5, layer.kdim), (5, layer.vdim))]
    padding, batch = (PADDING[1], 1) if layout == "unbatched" else (PADDING, BATCH)
    if layout != "batch first":
        inputs = [x[0] if layout == "unbatched" else x.transpose(0, 1) for x in inputs]
    masks = [
        {},
        {"attn_mask": CAUSAL[:4]},
        {"attn_mask": CAUSAL[:4], "is_causal": True},
        {"attn_mask": torch.randn(4, 5)},
        {"attn_mask": torch.randn(batch * HEADS, 4, 5)},
    ]
    results = [{}, {"average_attn_weights": False}, {"need_weights": False}]
    for mask, result, hidden in itertools.product(
        masks, results, [None, padding, torch.randn(padding.shape)]
    ):
        arguments = mask | result | {"key_padding_mask": hidden}
        assert_near(converted(*inputs, **arguments), layer(*inputs, **arguments))


def test_attention_has_dropout_gradients_and_autocast():
    layer, converted = pair(nn.MultiheadAttention(WIDTH, HEADS, 1.0))
    x = torch.randn(5, BATCH, WIDTH, requires_grad=True)
    assert_near(*(torch.autograd.grad(module(x, x, x)[0].sum(), x) for module in (converted, layer)))
    with torch.autocast("cpu"):
        assert_near(converted(x, x, x, PADDING), layer(x, x, x, PADDING), 0.03)
    for need_weights in (False, True):
        assert_near(*(module.train()(x, x, x, need_weights=need_weights) for module in (converted, layer)))


@pytest.mark.parametrize("options", [{}, {"kdim": 3, "bias": False}], ids=str)
def test_attention_answers_to_the_float_names(options):
    layer, converted = pair(nn.MultiheadAttention(WIDTH, HEADS, **options))
    for name in ("in_proj_weight", "in_proj_bias", "bias_k", *(["k_proj_weight"] if options else [])):
        ours, theirs = getattr(converted, name), getattr(layer, name)
        assert ours is None if theirs is None else torch.allclose(ours, theirs, atol=1e-3)


X = torch.ones(5, BATCH, WIDTH)
BAD = {
    "four dimensions": ((X[None], X[None], X[None]), {}),
    "an unbatched key": ((X, X[:, 0], X[:, 0]), {}),
    "a narrow query": ((X[..., :4], X, X), {}),
    "fewer values than keys": ((X, X, X[:4]), {}),
    "keys for one sample": ((X, X[:, :1], X[:, :1]), {}),
    "padding for one sample": ((X, X, X), {"key_padding_mask": PADDING[:1]}),
    "a mask for one query": ((X, X, X), {"attn_mask": CAUSAL[:1]}),
    "a mask for one sample": ((X, X, X), {"attn_mask": CAUSAL.repeat(HEADS, 1, 1)}),
    "a mask of integers": ((X, X, X), {"attn_mask": CAUSAL.int()}),
    "a hint without its mask": ((X, X, X), {"is_causal": True}),
}


@pytest.mark.parametrize("case", BAD)
def test_what_float_attention_refuses(case):
    inputs, options = BAD[case]
    for module in pair(nn.MultiheadAttention(WIDTH, HEADS)):
        with pytest.raises((AssertionError, RuntimeError)):
            module(*inputs, **options)


def encoder_layer(cls=nn.TransformerEncoderLayer, **options):
    return cls(WIDTH, HEADS, 16, **{"batch_first": True} | options)


def encoder(**options):
    return nn.TransformerEncoder(encoder_layer(**options), 2, nn.LayerNorm(WIDTH))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu"}, {"bias": False}], ids=str
)
def test_an_encoder_is_as_the_float_one_on_its_fast_path_and_off_it(options, mode):
    """The fast path leaves zeros in the place of padding, if all of that is at the ends."""
    layer, converted = pair(encoder(**options))
    x, in_the_middle = torch.randn(BATCH, 5, WIDTH), PADDING.roll(1, 1) & ~CAUSAL.T[1]
    with mode():
        for mask, padding in itertools.product([None, CAUSAL], [None, PADDING, in_the_middle]):
            assert_near(converted(x, mask, padding), layer(x, mask, padding))
        assert_near(converted(x, CAUSAL, is_causal=True), layer(x, CAUSAL, is_causal=True))
        assert_near(converted(x[0], None, PADDING[1]), layer(x[0], None, PADDING[1]))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_a_transformer(batch_first, norm_first):
    options = {"batch_first": batch_first, "norm_first": norm_first}
    model, converted = pair(nn.Transformer(WIDTH, HEADS, 2, 2, 16, **options), torch.int8)
    assert all(parameter.ndim == 1 for parameter in converted.parameters())
    source, target = torch.randn(2, BATCH, 5, WIDTH) if batch_first else torch.randn(2, 5, BATCH, WIDTH)
    masks = {"tgt_mask": CAUSAL, "src_key_padding_mask": PADDING, "memory_key_padding_mask": PADDING}
    assert_near(converted(source, target, **masks), model(source, target, **masks), 0.1)


@torch.no_grad()
def test_nested_inputs():
    sequences = [torch.randn(length, WIDTH) for length in (5, 2, 3)]
    x, (layer, converted) = torch.nested.nested_tensor(sequences), pair(encoder())
    assert_near(converted(x).unbind(), layer(x).unbind())
    jagged = torch.nested.nested_tensor(sequences, layout=torch.jagged)
    assert_near(converted(jagged).unbind(), layer(x).unbind())
    ours, theirs = converted.layers[0].self_attn, layer.layers[0].self_attn
    for average in (False, True):
        assert_near(*(each(x, x, x, average_attn_weights=average)[1] for each in (ours, theirs)))
    with pytest.raises(ValueError, match="take no mask"):
        ours(x, x, x, PADDING)


class Doubled(nn.TransformerEncoderLayer):
    def forward(self, src, **masks):
        return super().forward(src, **masks) * 2


@pytest.mark.parametrize("cls", [nn.TransformerEncoderLayer, Doubled])
@pytest.mark.parametrize("part", ["", "linear2", "self_attn"])
@torch.no_grad()
def test_no_fused_kernel_bypasses_a_converted_layer(cls, part):
    model = nn.TransformerEncoder(encoder_layer(cls), 2, enable_nested_tensor=False)
    model, converted = pair(model, torch.int8, where=lambda name, layer: name.endswith(part))
    x = torch.randn(BATCH, 5, WIDTH)
    with torch.profiler.profile() as profile:
        result = converted(x)
    operators = {event.name for event in profile.events()}
    assert "aten::layer_norm" in operators
    assert operators.isdisjoint({"kern::unpack_weights", "aten::_transformer_encoder_layer_fwd"})
    assert_near(result, model(x), 0.15)
    assert isinstance(converted.layers[0], cls) and type(model.layers[0]) is cls
    for other in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert torch.equal(other(x), result)


@torch.no_grad()
def test_converted_attention_can_be_put_into_a_float_encoder():
    model, x = encoder().eval(), torch.randn(BATCH, 5, WIDTH)
    expected = model(x, None, PADDING)
    for layer in model.layers:
        layer.self_attn = convert(layer.self_attn, dtype=torch.float16)
    assert_near(model(x, None, PADDING), expected)


@torch.no_grad()
def test_an_encoder_can_be_built_from_a_converted_layer():
    layers, x = pair(encoder_layer()), torch.randn(BATCH, 5, WIDTH)
    assert_near(*(nn.TransformerEncoder(layer, 2).eval()(x, None, PADDING)[~PADDING] for layer in layers))
