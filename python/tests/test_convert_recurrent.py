"""Converted recurrent layers and cells, against the float ones.

Weights of float16 leave an error so small that a wrong gate, order or state cannot hide in it.
"""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from kern.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

DEEP = {"num_layers": 2, "bidirectional": True, "dropout": 0.5}
LAYERS = {
    "LSTM": lambda: nn.LSTM(6, 5),
    "deep LSTM": lambda: nn.LSTM(6, 5, **DEEP, batch_first=True),
    "projected LSTM": lambda: nn.LSTM(6, 5, **DEEP, proj_size=3),
    "LSTM without bias": lambda: nn.LSTM(6, 5, 3, bias=False),
    "GRU": lambda: nn.GRU(6, 5),
    "deep GRU": lambda: nn.GRU(6, 5, **DEEP, batch_first=True),
    "GRU without bias": lambda: nn.GRU(6, 5, bias=False),
    "tanh": lambda: nn.RNN(6, 5, **DEEP),
    "relu": lambda: nn.RNN(6, 5, nonlinearity="relu"),
}
CELLS = {
    "LSTMCell": lambda: nn.LSTMCell(6, 5),
    "LSTMCell without bias": lambda: nn.LSTMCell(6, 5, bias=False),
    "GRUCell": lambda: nn.GRUCell(6, 5),
    "tanh cell": lambda: nn.RNNCell(6, 5),
    "relu cell": lambda: nn.RNNCell(6, 5, nonlinearity="relu"),
}


def pair(name, dtype=torch.float16, **options):
    torch.manual_seed(1)
    layer = (LAYERS | CELLS)[name]().eval().requires_grad_(False)
    return layer, convert(layer, dtype=dtype, **options)


def assert_near(ours, theirs, error=2e-3):
    assert_close(ours, theirs, rtol=0, atol=error)


def packed(x, layer, lengths=(2, 4, 1, 4), **options):
    return pack_padded_sequence(x, lengths, layer.batch_first, **{"enforce_sorted": False} | options)


def random_state(layer, x):
    return tree_map_only(
        torch.Tensor, torch.randn_like, layer(x)[1] if isinstance(layer, nn.RNNBase) else layer(x)
    )


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_every_input(name):
    layer, converted = pair(name)
    converted.flatten_parameters()
    x = torch.randn(4, 4, 6)
    in_order = packed(x, layer, (4, 3, 3, 1), enforce_sorted=True)
    for input in x, x[:3], x[:1], x[:, :1], x[0], packed(x, layer), in_order:
        assert type(converted(input)[0]) is type(layer(input)[0])
        assert_near(converted(input), layer(input))
        state = random_state(layer, input)
        before = tree_map_only(torch.Tensor, torch.clone, state)
        assert_near(converted(input, hx=state), layer(input, state))
        assert_near(state, before, 0)
        with torch.autocast("cpu", torch.float16):  # which takes the general path
            general = tree_map_only(
                torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, converted(input, state)
            )
        assert_near(general, layer(input, state), 0.01)


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_takes_every_input(name):
    cell, converted = pair(name)
    for x in torch.randn(3, 6), torch.randn(6), torch.randn(0, 6):
        state = random_state(cell, x)
        assert_near([converted(x), converted(x, hx=state)], [cell(x), cell(x, state)])


@pytest.mark.parametrize("name", ["projected LSTM", "deep GRU", "LSTMCell"])
def test_int8(name):
    layer, converted = pair(name, torch.int8)
    x = torch.randn(3, 6) if name in CELLS else torch.randn(30, 3, 6)
    assert_near(converted(x), layer(x), 0.02)


def test_a_sequence_gives_the_same_bits_in_any_batch():
    """The large batch takes the products that threads may share."""
    converted, x = convert(nn.LSTM(6, 64, proj_size=32)), torch.randn(3, 300, 6)
    assert torch.equal(converted(x)[0][:, 7], converted(x[:, 7])[0])


@pytest.mark.filterwarnings("error")
def test_a_nan_stays_in_its_sequence():
    x = torch.randn(3, 2, 6)
    x[1, 0, 0] = torch.inf
    output = pair("GRU", torch.int8)[1](x)[0]
    assert output.isnan().any(2).tolist() == [[False, False], [True, False], [True, False]]


def test_an_empty_batch():
    layer, converted = pair("GRU")
    assert_near(converted(torch.ones(3, 0, 6)), layer(torch.ones(3, 0, 6)))


def test_dropout_falls_between_the_layers_in_training():
    layer, x = nn.GRU(6, 5, 2, dropout=1.0, bidirectional=True), torch.randn(3, 2, 6)
    converted = convert(layer, dtype=torch.float16)
    assert_near(converted(x), layer(x))
    assert not torch.allclose(converted(x)[0], converted.eval()(x)[0], atol=0.01)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", ["projected LSTM", "deep GRU", "relu"])
def test_the_input_and_the_state_get_gradients(name, is_packed):
    layer, converted = pair(name)
    x = torch.randn(4, 4, 6, requires_grad=True)
    state = tree_map_only(torch.Tensor, torch.Tensor.requires_grad_, random_state(layer, x))

    def gradients(module):
        results = tree_leaves(module(packed(x, layer) if is_packed else x, state))
        loss = sum(y.square().sum() for y in results if y is not None and y.is_floating_point())
        return torch.autograd.grad(loss, [x, *tree_leaves(state)])

    assert_near(gradients(converted), gradients(layer), 0.01)


@pytest.mark.parametrize("name", ["GRU", "relu", "LSTMCell", "GRUCell", "tanh cell"])
def test_other_float_types(name):
    layer, converted = pair(name)
    x = torch.randn(3, 6)
    with torch.autocast("cpu"):
        assert_near(converted(x), layer(x), 0.03)
    assert_near(converted.bfloat16()(x.bfloat16()), layer.bfloat16()(x.bfloat16()), 0.03)
    assert next(converted.parameters()).dtype == torch.bfloat16


@pytest.mark.parametrize("name", ["projected LSTM", "GRU without bias", "LSTMCell"])
def test_the_float_parameters_can_be_read_and_not_replaced(name):
    layer, converted = pair(name)
    for key, parameter in layer.named_parameters():
        assert_near(getattr(converted, key) + 0, parameter.data)
        with pytest.raises(RuntimeError, match="read-only"):
            setattr(converted, key, parameter)
        with pytest.raises(RuntimeError, match="read-only"):
            getattr(converted, key).data += 1


X, H = torch.ones(4, 2, 6), torch.ones(1, 2, 5)
BAD = {
    "one dimension": ("GRU", X[0, 0]),
    "four dimensions": ("LSTM", X[None]),
    "a narrow input": ("LSTM", X[..., :5]),
    "no steps": ("GRU", X[:0]),
    "a state for another batch": ("GRU", X, H[:, :1]),
    "a state for more layers": ("GRU", X, H.repeat(2, 1, 1)),
    "a narrow cell state": ("LSTM", X, (H, H[..., :1])),
    "an unbatched state": ("GRU", X, H[0]),
    "a batched state": ("GRU", X[:, 0], H[:, :1]),
    "a cell's input of three dimensions": ("GRUCell", X),
    "a cell's narrow input": ("GRUCell", X[0, :, :5]),
    "a cell's state for another batch": ("GRUCell", X[0], H[0, :1]),
    "a cell's narrow cell state": ("LSTMCell", X[0], (H[0], H[0, :, :1])),
}


@pytest.mark.parametrize("case", BAD)
def test_what_the_float_layer_refuses(case):
    name, *inputs = BAD[case]
    layer, converted = pair(name)
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        layer(*inputs)
    for takes_the_general_path in (False, True):
        with pytest.raises(theirs.type), torch.autocast("cpu", enabled=takes_the_general_path):
            converted(*inputs)


def test_a_forward_mode_gradient_is_refused():
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode gradient"):
        pair("GRU")[1](X, forward_ad.make_dual(H, H))
