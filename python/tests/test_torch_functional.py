"""The dense layers and fake quantization of kern.torch.functional, against PyTorch's own operators."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional as theirs
from torch.testing import assert_close

import kern.torch
from kern.torch import functional as ours

TABLES = kern.torch.EmbeddingBags([(2, 1)])
SCALES, ZERO_POINTS = torch.tensor([0.125, 0.25, 0.5, 1]), torch.tensor([3, 0, 7, 4], dtype=torch.int32)
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": theirs.relu,
    "gelu": theirs.gelu,
    "gelu_tanh": lambda x: theirs.gelu(x, approximate="tanh"),
    "silu": theirs.silu,
}


def interaction(x, order):
    """With the upper triangle, this is TorchRec's InteractionArch."""
    vectors = x.view(len(x), 4, 3)
    i, j = torch.triu_indices(4, 4, 1) if order == "upper" else torch.tril_indices(4, 4, -1)
    return torch.cat([vectors[:, 0], (vectors @ vectors.mT)[:, i, j]], 1)


# kern's function and PyTorch's, of a matrix and a vector.
PAIRS = {
    **{
        name: (lambda x, b, name=name: ours.activate(x, name, b), lambda x, b, f=f: f(x + b))
        for name, f in ACTIVATIONS.items()
    },
    "relu without a bias": (lambda x, b: ours.activate(x * b, "relu"), lambda x, b: (x * b).relu()),
    **{
        order: (
            lambda x, b, o=order: ours.interact(x * b, 4, order=o),
            lambda x, b, o=order: interaction(x * b, o),
        )
        for order in ("lower", "upper")
    },
    "loss": (
        lambda x, b: ours.logistic_loss(x, b.sigmoid().expand_as(x)),
        lambda x, b: theirs.binary_cross_entropy_with_logits(x, b.sigmoid().expand_as(x)),
    ),
    "fake numbers": (
        lambda x, b: ours.fake_quantize(x * b, 0.25, 3, code_range=(0, 7)) * b,
        lambda x, b: torch.fake_quantize_per_tensor_affine(x * b, 0.25, 3, 0, 7) * b,
    ),
    "fake tensor": (
        lambda x, b: ours.fake_quantize(x * b, SCALES[:1], -2, torch.int8, code_range=(-4, 3)) * b,
        lambda x, b: torch.fake_quantize_per_tensor_affine(x * b, 0.125, -2, -4, 3) * b,
    ),
    "fake channels": (
        lambda x, b: ours.fake_quantize(x * b, SCALES, ZERO_POINTS, channel_axis=0, code_range=(0, 7)) * b,
        lambda x, b: torch.fake_quantize_per_channel_affine(x * b, SCALES, ZERO_POINTS, 0, 0, 7) * b,
    ),
}


@pytest.fixture
def inputs():
    torch.manual_seed(1)
    return torch.randn(4, 12, requires_grad=True), torch.randn(12, requires_grad=True)


def with_gradients(function, inputs, create_graph=False):
    output = function(*inputs)
    upstream = torch.linspace(-1, 2, output.numel()).view(output.shape)
    return output, *torch.autograd.grad(output, inputs, upstream, create_graph=create_graph)


@pytest.mark.parametrize("name", PAIRS)
def test_results_and_gradients_are_pytorchs(name, inputs):
    kerns, pytorchs = PAIRS[name]
    assert_close(with_gradients(kerns, inputs), with_gradients(pytorchs, inputs))
    with torch.no_grad():
        assert_close(kerns(*inputs), pytorchs(*inputs))


def test_they_compile_into_one_graph(inputs):
    def all_of(side):
        return lambda x, b: torch.cat([pair[side](x, b).flatten() for pair in PAIRS.values()])

    torch.compiler.reset()
    compiled = torch.compile(all_of(0), fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, inputs), with_gradients(all_of(1), inputs), rtol=1e-5, atol=1e-4)


def test_the_operators_pass_opcheck(inputs):
    x, bias = inputs
    plain, coding = x.detach(), (torch.uint8, [0, 7], "round_then_add")
    for name, arguments in {
        "activate": (x, "relu", bias),
        "activate_backward": (plain, plain, "relu", True),
        "interact": (x, 4, "upper"),
        "interact_backward": (plain, plain[:, :9], 4, "upper"),
        "logistic_loss": (x, plain.sigmoid()),
        "fake_quantize": (x, 0.25, 3, *coding),
        "fake_quantize_backward": (plain, x, 0.25, 3, *coding),
        "fake_quantize_channels": (x, SCALES, ZERO_POINTS, 0, *coding),
        "fake_quantize_channels_backward": (plain, x, SCALES[:1], ZERO_POINTS[:1], None, *coding),
    }.items():
        checks = "test_schema", "test_autograd_registration", "test_faketensor"  # the test above traces them
        torch.library.opcheck(getattr(torch.ops.kern, name), arguments, test_utils=checks)


@pytest.mark.parametrize("name", ["loss", "fake numbers", "fake channels", "gelu", "relu", "upper"])
def test_a_second_derivative_is_right_or_refused(name, inputs):
    def second(function):
        _, of_x, of_bias = with_gradients(function, inputs, create_graph=True)
        return torch.autograd.grad(
            of_x.square().sum() + of_bias.square().sum(), inputs, materialize_grads=True
        )

    kerns, pytorchs = PAIRS[name]
    if name in ("relu", "upper"):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            second(kerns)
    else:
        assert_close(second(kerns), second(pytorchs))


def test_what_would_lose_a_gradient_is_refused(inputs):
    x = inputs[0].detach()
    with pytest.raises(NotImplementedError, match="scale gets no gradient"):
        ours.fake_quantize(x, torch.ones(1, requires_grad=True), 0)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ours.interact(forward_ad.make_dual(x, x), 4)


def test_fake_quantization_takes_an_observers_parameters(inputs):
    x = inputs[0]
    for axis in None, 1:
        observer = kern.torch.Observer(channel_axis=axis)
        observer(x)
        scale, zero_point = observer.calculate_qparams()
        rounded = ours.fake_quantize(x, scale, zero_point, channel_axis=axis)
        assert 0 < (rounded - x).abs().max() <= scale.max() * 0.501
        rounded.relu_()  # autograd would refuse that on a view


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ours.activate(x, "relu"),
        lambda x: ours.columns_concat([torch.ones(2, 1), x]),
        lambda x: ours.rows_select(x, torch.tensor([1])),
        lambda x: TABLES(torch.zeros(2, 3, dtype=torch.int64), None, x),
    ],
)
@pytest.mark.parametrize(
    "derive", [lambda f, x: torch.func.jvp(f, (x,), (x,)), lambda f, x: torch.func.jacfwd(f)(x)]
)
def test_forward_mode_is_refused(derive, function):
    with pytest.raises(NotImplementedError, match="no forward-mode gradient"):
        derive(function, torch.ones(2, 3))
