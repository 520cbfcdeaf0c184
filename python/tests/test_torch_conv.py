"""QuantizedConv stands wherever a convolution of torch.nn stood, and convert() makes it where that pays."""

import copy
import itertools
import pickle
from pathlib import Path

import pytest
import torch
from test_torch_linear import CAPTURES, assert_same
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

from kern.torch import QuantizedConv, convert
from kern.torch._conv_ops import Settings, apply_expanded

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.* is deprecated|Using padding='same')")

FIXTURES = Path(__file__).parent / "fixtures"
LAYERS = {
    "1d": lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2),
    "2d": lambda: nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=(1, 0), groups=2),
    "3d": lambda: nn.Conv3d(4, 3, (1, 2, 3), padding="valid", bias=False),
    "pointwise": lambda: nn.Conv2d(4, 5, 1),
    "depthwise": lambda: nn.Conv2d(4, 4, 3, groups=4),
    "same": lambda: nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(3, 2)),
    "reflect": lambda: nn.Conv2d(4, 6, 2, padding="same", padding_mode="reflect"),
    "circular": lambda: nn.Conv1d(4, 6, 3, padding=2, padding_mode="circular"),
    "transposed 1d": lambda: nn.ConvTranspose1d(4, 3, 4, stride=2, padding=1),
    "transposed 2d": lambda: nn.ConvTranspose2d(4, 6, (3, 2), 2, 1, (1, 0), groups=2, dilation=(1, 2)),
    "transposed 3d": lambda: nn.ConvTranspose3d(4, 2, 2, stride=(1, 2, 3), bias=False),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


@pytest.fixture(params=LAYERS)
def plain(request):
    return LAYERS[request.param]()


def new_layer(name="2d"):
    return QuantizedConv.from_float(LAYERS[name]())


def input_for(layer, batch=2):
    return torch.randn(batch, layer.in_channels, *(7, 6, 5)[: len(layer.kernel_size)])


def with_channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def assert_near(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0.04)


# ---- Results ----


def test_it_is_called_as_the_float_layer_is(plain):
    layer, x = QuantizedConv.from_float(plain), input_for(plain)
    assert_close(layer.weight, plain.weight.data, rtol=0, atol=0.003)
    assert_near(expected := layer(x), plain(x))
    assert_same(layer(x[1]), expected[1])
    assert_same(layer(x[:0]), expected[:0])
    for other in with_channels_last(x), x.repeat_interleave(2, -1)[..., ::2], nn.Parameter(x):
        assert_same(layer(other), expected)
    for dtype in torch.bfloat16, torch.float16:
        assert_same(layer(x.to(dtype)), layer(x.to(dtype).float()).to(dtype))
    for name in *type(plain).__constants__, "transposed":
        assert getattr(layer, name) == getattr(plain, name)


def test_a_batch_that_is_transposed_in_parts():
    layer, x = new_layer("pointwise"), torch.randn(5, 4, 100, 120)
    assert_same(layer(x), layer(with_channels_last(x)))


@pytest.mark.parametrize("name", [name for name in LAYERS if "3d" not in name])
@pytest.mark.parametrize("weight_is_last", [False, True])
def test_a_result_lies_as_pytorchs_does(name, weight_is_last):
    plain = LAYERS[name]()
    earlier, x = QuantizedConv.from_float(plain), input_for(plain)
    for each in plain, earlier:
        each.to(memory_format=torch.channels_last if weight_is_last else torch.contiguous_format)
    last = with_channels_last(x)
    for layer in earlier.float(), QuantizedConv.from_float(plain):
        assert layer.weight.stride() == layer.weight.clone().stride() == plain.weight.stride()
        for each in x, last, last[..., 1:], last[:1], x[0], last[0], x[:1].expand_as(x):
            assert layer(each).stride() == plain(each).stride()


def test_three_axes_follow_only_the_layers_format():
    layer = new_layer("3d")
    x = input_for(layer)
    assert_same(layer(x).view(-1), layer(with_channels_last(x)).view(-1))
    assert layer.to(memory_format=torch.channels_last_3d)(x).is_contiguous(
        memory_format=torch.channels_last_3d
    )


def test_a_padding_that_pytorch_refuses_cannot_be_set():
    for plain in nn.Conv1d(4, 4, 3, stride=2), nn.ConvTranspose1d(4, 4, 3):
        with pytest.raises(ValueError, match="transposed or strided"):
            QuantizedConv.from_float(plain).padding = "same"


def test_a_mistake_in_where_is_raised():
    with pytest.raises(KeyError):
        convert(nn.Conv2d(32, 32, 3), where=lambda name, layer: {}[name])


def test_ambiguous_strides_are_judged_as_pytorch_does():
    for shape in itertools.product([1, 2], repeat=4):
        layer = QuantizedConv.from_float(plain := nn.Conv2d(shape[1], 2, 1, padding=1))
        for order in itertools.permutations(range(4)):
            x = torch.empty_permuted(shape, order).zero_()
            assert layer(x).stride() == plain(x).stride()


def test_output_size():
    plain = LAYERS["transposed 2d"]()
    layer, x = QuantizedConv.from_float(plain), input_for(plain)
    for each, size in (x, (13, 12)), (x, torch.Size([2, 6, 14, 11])), (x[0], [6, 14, 12]):
        assert_near(layer(each, output_size=size), plain(each, output_size=size))
    for size in (12, 12), (13, 13), (6, 13, 12):
        with pytest.raises(ValueError, match="output_size must"):
            layer(x, size)


def test_settings_may_change_afterwards():
    plain = nn.Conv2d(4, 6, 3, padding=1)
    layer, x = QuantizedConv.from_float(plain), input_for(plain)
    for name, value in (
        ("padding_mode", "replicate"),
        ("stride", 2),
        ("padding_mode", "zeros"),
        ("padding", (2, 0)),
    ):
        setattr(plain, name, value)
        setattr(layer, name, value)
        assert_near(layer(x), plain(x))
        assert_same(QuantizedConv.from_float(plain)(x), layer(x))


def test_gradients_reach_the_input_and_the_bias(plain):
    layer = QuantizedConv.from_float(plain)
    plain.weight.data = layer.weight.clone()
    layer.bias = plain.bias
    for x in input_for(plain).requires_grad_(), input_for(plain)[0].requires_grad_():
        wanted, factors = [x] + [plain.bias] * (plain.bias is not None), torch.rand_like(plain(x))
        assert_close(*(torch.autograd.grad(each(x).mul_(2), wanted, factors) for each in (layer, plain)))


def test_other_devices_compute_the_same(plain):
    layer, x = QuantizedConv.from_float(plain), input_for(plain)
    layer.padding_mode = "zeros"
    padding, ends = layer._zero_padding()
    window = layer.kernel_size, layer.stride, padding, layer.dilation, layer.transposed, ends, layer.groups
    settings = Settings(layer.in_channels, layer.out_channels, *window, None, False)
    for each in x, with_channels_last(x).half():
        expanded = apply_expanded(each, layer.weight.clone(), layer.bias, settings)
        assert_close(expanded, layer(each), rtol=0, atol=0.04, check_stride=True)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_autocast_and_function_transforms():
    layer, other = new_layer(), new_layer()
    x = input_for(layer)
    with torch.autocast("cpu"):
        found = layer(x)
    assert_same(found, layer(x.bfloat16()))
    assert_same(torch.vmap(layer)(x), layer(x))
    assert_same(torch.vmap(layer)(x[:, None])[:, 0], layer(x))
    assert_same(torch.func.functional_call(layer, other.state_dict(), x), other(x))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode gradient"):
        layer(forward_ad.make_dual(x, x))


# ---- Graphs ----


class Hourglass(nn.Module):
    """fixtures/conv-v1.pt holds its state, so it must not change."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(16, 16, (2, 3), padding="same")
        self.down = nn.Conv2d(16, 16, 3, stride=2, padding=1, padding_mode="reflect", bias=False)
        self.up = nn.ConvTranspose2d(16, 16, 3, stride=2, padding=1)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        y = self.up(self.down(self.first(x).relu_()), output_size=x.size())
        return self.head(y.view(y.size(0), 16, -1).mean(2))


class Reader(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        read = functional.conv_transpose2d(x, self.layer.weight, self.layer.bias, 2, 1, (1, 0), 2, (1, 2))
        return self.layer(x.to(self.layer.weight.dtype)) + read


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_graph_holds_the_buffers_and_follows_them(capture):
    torch.compiler.reset()
    model, other = (
        Reader(new_layer("transposed 2d")).to(memory_format=torch.channels_last) for _ in range(2)
    )
    x = input_for(model.layer)
    graph = CAPTURES[capture](model, x)
    assert_close(graph(x), model(x), check_stride=True)
    for name in "packed_weight", "bias":
        getattr(graph.layer, name).copy_(getattr(other.layer, name))
    assert_close(graph(x), other(x))


def exported_for_any_size(model, x):
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    return torch.export.export(model, (x,), dynamic_shapes=(sizes,)).module()


@pytest.mark.parametrize("capture", ["fx", "script", "trace", "compile", "any size"])
def test_one_graph_serves_other_sizes(capture):
    torch.compiler.reset()
    model, x = convert(Hourglass()), torch.randn(2, 16, 6, 8)
    graph = CAPTURES.get(capture, exported_for_any_size)(model, x)
    for each in x, torch.randn(3, 16, 9, 10):
        assert_same(graph(each), model(each))


@pytest.mark.parametrize("name", ["1d", "same", "transposed 2d"])
def test_the_operator_passes_opcheck(name):
    layer = new_layer(name)
    x, (padding, ends) = with_channels_last(input_for(layer)), layer._zero_padding()
    window = layer.kernel_size, layer.stride, padding, layer.dilation, layer.transposed, ends, layer.groups
    others = layer.packed_weight, layer.bias, 4, 6, *window, None, name == "same"
    each = x[0] if name == "same" else x
    torch.library.opcheck(torch.ops.kern.packed_conv, (each.detach().requires_grad_(), *others))


# ---- Writes, copies and state ----


@pytest.mark.parametrize(
    "write",
    ["layer.weight.data += 1", "layer.weight[0].zero_()", "layer.weight = nn.Parameter(layer.weight + 1)"],
)
def test_a_write_that_would_be_lost_is_refused(write):
    with pytest.raises(RuntimeError, match="read-only"):
        exec(write, {"layer": new_layer(), "nn": nn})


def test_copies_moves_and_loads(plain):
    with torch.inference_mode():
        layer, x = QuantizedConv.from_float(plain), input_for(plain)
    others = [copy.deepcopy(layer).double(), pickle.loads(pickle.dumps(layer))]
    for state, assign in itertools.product((layer.state_dict(), plain.state_dict()), (False, True)):
        other = QuantizedConv.from_float(copy.deepcopy(plain).to("meta"))
        assert other(x.to("meta")).shape == layer(x).shape and other.weight.is_meta
        others.append(other if assign else other.to_empty(device="cpu"))
        other.load_state_dict(state, assign=assign)
    for other in others:
        assert_same(
            (other(x), other.weight, other.state_dict()), (layer(x), layer.weight, layer.state_dict())
        )


def test_the_layer_tells_the_models_type():
    plain = LAYERS["3d"]().bfloat16()
    assigned = new_layer("3d")
    assigned.load_state_dict(QuantizedConv.from_float(plain).state_dict(), assign=True)
    for layer in QuantizedConv.from_float(plain), new_layer("3d").bfloat16(), assigned:
        assert layer.weight.dtype == next(layer.parameters()).dtype == torch.bfloat16


def damaged(state):
    state["packed_weight"][-1] ^= 1
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: damaged(new_layer().state_dict()), "checksum"),
        (
            lambda: QuantizedConv(4, 6, (2, 3), groups=2).state_dict(),
            r"has \(6, 2, 2, 3\), not \(6, 2, 3, 2\)",
        ),
        (lambda: nn.Conv2d(4, 6, (2, 3), groups=2).state_dict(), "size mismatch"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(state, message):
    layer = new_layer()
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match=f"packed_weight cannot be loaded: .*{message}"):
        layer.load_state_dict(state())
    assert_same(layer.state_dict(), before)


def test_a_float_layer_and_an_earlier_kern_refuse_the_state():
    state = new_layer().state_dict()
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        LAYERS["2d"]().load_state_dict(state, strict=False)
    state._metadata[""]["version"] += 1
    with pytest.raises(RuntimeError, match="needs a later kern"):
        new_layer().load_state_dict(state)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("writer", ["kern 1.0", "version 1"])
def test_stored_states(writer, assign):
    """Each is of convert(Hourglass()), in which kern 1.0 left the convolutions. Never write them again."""
    saved = torch.load(FIXTURES / "conv-v1.pt")
    with torch.device("meta" if assign else "cpu"):
        model = convert(Hourglass())
    model.load_state_dict(saved[writer], assign=assign)
    assert [type(layer) for layer in model.children()][:3] == [QuantizedConv] * 3
    assert_close(model(saved["x"]), saved["y"], rtol=0, atol=0.005)


def test_bad_arguments():
    layer, x = new_layer(), torch.ones(1, 4, 5, 5)
    for call, error, message in [
        (lambda: QuantizedConv(2, 2, 3), TypeError, "a length for each axis"),
        (lambda: QuantizedConv(2, 2, [1] * 4), ValueError, "1, 2 or 3 lengths"),
        (lambda: QuantizedConv(4000, 2, (3, 3)), ValueError, "1 to 32768 inputs"),
        (lambda: QuantizedConv(3, 2, [1], groups=2), ValueError, "divisible by groups"),
        (lambda: QuantizedConv(2, 2, [1], output_padding=1), ValueError, "needs transposed"),
        (lambda: QuantizedConv(2, 2, [1], padding="same", transposed=True), ValueError, "must be numbers"),
        (lambda: setattr(layer, "stride", (1, 1, 1)), ValueError, "one number or 2"),
        (lambda: setattr(layer, "stride", 1.5), TypeError, "integer"),
        (lambda: QuantizedConv.from_float(nn.Linear(2, 2)), TypeError, "must be a convolution"),
        (lambda: QuantizedConv.from_float(nn.Conv1d(2, 2, 1).double()), TypeError, "the module's dtype"),
        (lambda: layer.share_weights(QuantizedConv(4, 6, (2, 3), groups=2)), ValueError, "source must have"),
        (lambda: layer(x.double()), TypeError, "the input must be float32"),
        (lambda: layer(x.to_sparse()), TypeError, "dense tensor"),
        (lambda: layer(x[0, 0]), ValueError, "4 dimensions, or 3 unbatched"),
        (lambda: layer(x[:, :2]), ValueError, "4 channels, not 2"),
        (lambda: layer(x[:0, :2]), ValueError, "4 channels, not 2"),
        (lambda: layer(x[..., :1]), ValueError, "taps span 2 pixels"),
        (lambda: layer(x, (5, 5)), TypeError, "only a transposed"),
        (lambda: layer(x.to("meta")), RuntimeError, "the layer is on cpu"),
        (lambda: layer([1.0]), TypeError, "input must be of type Tensor"),
    ]:
        with pytest.raises(error, match=message):
            call()


# ---- convert() ----


def reasons(model, **options):
    reports = []
    convert(model, report=reports.append, **options)
    return {layer.name: layer.reason for layer in reports[0].left}


def test_layers_that_may_behave_differently_are_left():
    class Standardized(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight / self.weight.std(), self.bias)

    hooked, patched, normed = (nn.Conv2d(16, 16, 3) for _ in range(3))
    hooked.register_forward_hook(print)
    patched._conv_forward = functional.conv2d
    layers = Standardized(16, 16, 3), hooked, patched, nn.utils.parametrizations.weight_norm(normed)
    assert list(reasons(nn.Sequential(*layers, nn.Conv1d(4097, 16, 8, device="meta"))).values()) == [
        "Standardized is a subclass of Conv2d, and may behave differently",
        "it has hooks",
        "its forward() was replaced",
        "it is parametrized",
        "a convolution needs inputs and outputs, and a window of at most 32768 inputs",
    ]
    nn.utils.parametrize.remove_parametrizations(normed, "weight")
    assert isinstance(convert(normed), QuantizedConv)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.Conv2d(80, 20, 1), None),
        (nn.Conv2d(80, 19, 1), "products"),
        (nn.Conv2d(80, 20, 1, stride=2), "products"),
        (nn.Conv2d(65, 256, 1), None),
        (nn.Conv2d(16, 256, 2), "windows"),
        (nn.ConvTranspose2d(32, 8, 2, stride=2), None),
        (nn.ConvTranspose2d(32, 7, 2, stride=2), "products"),
        (nn.Conv2d(32, 32, 3, groups=2), None),
        (nn.Conv2d(32, 32, 3, groups=4), "groups"),
        (nn.Conv2d(32, 32, 7, groups=32), "groups"),
        (nn.Conv1d(17, 64, 64), None),
        (nn.Conv1d(16, 64, 64), "waveform"),
        (nn.Conv2d(4, 64, (1, 251)), "waveform"),
        (nn.Conv2d(1, 64, (4, 251)), "waveform"),
        (nn.Conv2d(3, 64, 7), None),
    ],
)
def test_a_layer_that_int8_does_not_suit_is_left(layer, words):
    found = reasons(layer)
    assert words in found[""] if words else not found


def test_what_the_options_mean_for_convolutions():
    model = Hourglass()
    assert_same(convert(model, bits=4, group_size=64).up.state_dict(), convert(model).up.state_dict())
    assert reasons(model, dtype=torch.float16) == dict.fromkeys(
        ["first", "down", "up"], "kern's convolutions have no weights of torch.float16"
    )
    assert reasons(model, where=lambda name, layer: name != "up") == {"up": "`where` declined it"}
    assert convert(model, device="meta").up.weight.is_meta

    def for_matrices(name, layer):
        outputs, inputs = layer.weight.shape
        return outputs < inputs

    assert "could not judge it: too many values" in reasons(model, where=for_matrices)["up"]


@pytest.mark.parametrize("inplace", [False, True])
def test_ties_stay(inplace):
    model = nn.ModuleList([nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3, 2), nn.ConvTranspose2d(16, 16, 3)])
    for layer in model[1:]:
        layer.weight, layer.bias = model[0].weight, model[0].bias
    x = torch.randn(1, 16, 5, 5)
    expected, served = [layer(x) for layer in model], convert(model, inplace=inplace)
    assert served[0].packed_weight is served[1].packed_weight and served[0].bias is served[2].bias
    assert_near([layer(x) for layer in served], expected)
