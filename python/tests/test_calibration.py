"""convert() with calibration. `make test-python` runs this file beside test_torchao.py, with torchao."""

import copy
import dataclasses
import importlib
import json
import pickle
import re
import runpy
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, TensorDataset

from kern.torch import CalibratedModel, FloatLayersWarning, convert

if torch.__version__ < "2.11":
    pytest.skip("torchao 0.18 needs PyTorch 2.11 or later", allow_module_level=True)
pytest.importorskip("torchao", reason="only a run of its own in `make test-python` has torchao")

pytestmark = pytest.mark.filterwarnings("error::kern.torch.FloatLayersWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    yield
    torch.set_num_threads(threads)


class Model(nn.Module):
    """Runs `function(self, x)` on these layers, whose batch norms get statistics that matter."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        for norm in self.modules():
            if getattr(norm, "running_mean", None) is not None:
                for tensor in norm.running_mean, norm.running_var, *norm.parameters():
                    tensor.data.uniform_(0.3, 1.5)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def operators(model):
    """How often the model calls each of kern's and PyTorch's operators, without those that only reshape."""
    calls = [node.target for node in model.network.graph.nodes if node.op == "call_function"]
    names = [getattr(call, "overloadpacket", call).__name__ for call in calls]
    ignored = "permute", "contiguous", "reshape", "flatten", "sym_size"
    return Counter(
        name.removeprefix("static_") + "*" * name.startswith("static_")
        for name in names
        if name not in ignored
    )


def assert_near(found, expected, share=0.04):
    for ours, exact in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (exact.shape, exact.dtype) and ours.is_contiguous()
        assert (ours.float() - exact).norm() <= share * exact.float().norm()


def converted(model, *shape, **options):
    """Calibrates on one random batch, and compares the results on it."""
    x = torch.randn(shape)
    served = convert(model, calibration=[x], **options)
    assert_near(served(x), model(x))
    return served


# ---- A residual network, which most tests share ----


def residual_network(self, x):
    x = F.max_pool2d(self.norm(self.stem(x)).relu_(), 3, 2, 1)
    y = self.outer(F.relu6(self.depthwise(x), inplace=True))
    y += x
    y = F.adaptive_avg_pool2d(y.relu_(), 1)
    return self.head(self.dropout(y.view(y.size(0), -1)))


def new_network():
    return Model(
        residual_network,
        stem=nn.Conv2d(3, 8, 3, 2, 1, bias=False),
        norm=nn.BatchNorm2d(8),
        depthwise=nn.Conv2d(8, 8, 3, padding=1, groups=8),
        outer=nn.Conv2d(8, 8, 1),
        dropout=nn.Dropout(),
        head=nn.Linear(8, 5),
    )


@pytest.fixture(scope="module")
def network():
    """The float model, and what convert() made of it in train() from a generator of single images."""
    torch.manual_seed(1)
    model, reports = new_network().train(), []
    before = copy.deepcopy(model.state_dict())
    with torch.inference_mode():
        served = convert(
            model, calibration=(torch.randn(1, 3, 16, 16) for _ in range(8)), report=reports.append
        )
    assert all(layer.training for layer in model.modules())
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (reports[0].converted, reports[0].left) == (("stem", "depthwise", "outer", "head"), ())
    return model.eval(), served


def test_a_residual_network_stays_in_codes(network):
    _, served = network
    assert isinstance(served, CalibratedModel) and not served.training
    calls = {"quantize*": 1, "conv*": 3, "max_pool*": 1, "adaptive_average_pool*": 1, "linear*": 1}
    assert operators(served) == calls


@pytest.mark.parametrize("shape", [(1, 3, 16, 16), (17, 3, 16, 16), (2, 3, 45, 38)])
def test_other_batches_and_sizes(network, shape):
    model, served = network
    x = torch.randn(shape)
    assert_near(served(x), model(x))
    assert torch.equal(served(x=x.contiguous(memory_format=torch.channels_last)), served(x))
    assert torch.equal(served(x[-1:]), served(x)[-1:])


def test_bad_calls(network):
    _, served = network
    x = torch.randn(2, 3, 16, 16)
    for call, error, message in [
        (lambda: served(x[:, :2]), ValueError, r"only if x.shape\[1\] == 3, but x has the shape \(2, 2, 16"),
        (lambda: served(x[0]), TypeError, "x must be a torch.float32 tensor of 4 dimensions"),
        (lambda: served(x.double()), TypeError, "not a torch.float64 tensor"),
        (lambda: served(x.to("meta")), ValueError, "for the CPU"),
        (lambda: served(x, x), TypeError, r"calibrated with the arguments \['x'\]"),
        (lambda: served(x.where(x < 2, torch.nan)), ValueError, "NaN"),
        (lambda: served(x.clone().requires_grad_()).sum().backward(), RuntimeError, "no gradient"),
        (served.half, RuntimeError, "keeps its types"),
        (lambda: convert(served, calibration=[x]), TypeError, "calibrated already"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert served.to("cpu").float().train()(x).equal(served.eval()(x))
    assert next(served.parameters()).dtype == torch.float32


def test_a_fresh_process_loads_it_without_torchao(network, tmp_path):
    _, served = network
    x = torch.randn(3, 3, 16, 16)
    torch.save((served, x, served(x)), tmp_path / "model.pt")
    program = (
        "import sys, torch; sys.modules['torchao'] = None\n"
        "model, x, y = torch.load(sys.argv[1], weights_only=False); assert model(x).equal(y)"
    )
    subprocess.run([sys.executable, "-B", "-c", program, tmp_path / "model.pt"], check=True)


def test_the_state_holds_the_calibration(network):
    _, served = network
    x, state = torch.randn(2, 3, 16, 16), served.state_dict()
    other = convert(new_network(), calibration=[100 * x])
    other.load_state_dict(state)
    assert torch.equal(other(x), served(x))
    damaged = copy.deepcopy(state)
    damaged["network.head_packed_weight"][-1] += 1
    with pytest.raises(RuntimeError, match="head_packed_weight cannot be loaded"):
        other.load_state_dict(damaged)
    assert torch.equal(other(x), served(x))


def test_the_state_of_version_1_loads_into_a_new_conversion():
    stored = torch.load(Path(__file__).parent / "fixtures/calibrated-v1.pt", weights_only=False)
    served = convert(stored["float"], calibration=[torch.ones_like(stored["x"])])
    served.load_state_dict(stored["state"])
    assert torch.equal(served(stored["x"]), stored["y"])


def test_it_can_be_traced_again(network):
    _, served = network
    x, other = torch.randn(2, 3, 16, 16), torch.randn(5, 3, 16, 16)
    exported = torch.export.export(served, (x,), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))
    assert torch.equal(exported.module()(other), served(other))
    assert torch.equal(torch.compile(served, backend="eager", fullgraph=True)(x), served(x))


# ---- What is lowered ----


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_each_kind_of_convolution_and_pooling(axes):
    conv, transposed, norm, largest, mean, adaptive = (
        getattr(nn, f"{name}{axes}d")
        for name in ("Conv", "ConvTranspose", "BatchNorm", "MaxPool", "AvgPool", "AdaptiveAvgPool")
    )
    layers = nn.Sequential(
        conv(2, 8, (3, 2, 1)[:axes], stride=(2, 1, 1)[:axes], padding=1, padding_mode="reflect"),
        largest(2, ceil_mode=True),
        nn.ReLU(),
        transposed(8, 12, 3, stride=2, padding=1, output_padding=1, groups=2),
        norm(12),
        nn.SiLU(),
        mean(3, 1, 1, count_include_pad=False),
        conv(12, 6, 2, padding="same", dilation=(3, 1, 2)[:axes], groups=3),
        nn.GELU(),
        adaptive(4),
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of PyTorch's uneven padding
        served = converted(Model(lambda self, x: self.layers(x), layers=layers), 3, 2, *(9, 7, 6)[:axes])
    pools = {"max_pool*": 1, "average_pool*": 1, "adaptive_average_pool*": 1}
    assert operators(served) == {"quantize*": 1, "conv*": 3, "pad": 1, **pools}


def test_concatenation_padding_and_upsampling_keep_codes():
    def function(self, x):
        y = F.hardtanh(self.first(x), -0.5, 0.25)
        down = self.down(F.pad(self.first(F.pad(x, (1, 0))), (0, 1, 2, 0)))
        joined = torch.cat([F.interpolate(down, size=y.shape[2:]), F.max_pool2d(y, 3, 1, 1), x], 1)
        return self.last(torch.cat([joined, y], -3)).mean((2, 3))

    model = Model(function, first=nn.Conv2d(3, 4, 1), down=nn.Conv2d(4, 4, 3, 2), last=nn.Conv2d(15, 4, 1))
    pools = {"max_pool*": 1, "adaptive_average_pool*": 1}
    calls = {"quantize*": 3, "conv*": 4, "cat": 2, "upsample_nearest2d": 1, **pools}
    assert operators(converted(model, 4, 3, 8, 8)) == calls


def test_a_range_is_not_widened_by_values_that_its_reader_does_not_see():
    def function(self, x):
        y, moved, large, uneven = self.conv(x), self.conv(-x), self.conv(100 * x), self.uneven(x)
        joined = torch.cat([x, y, moved.transpose(1, 2), large], 2)
        parts = uneven[:, 4:], self.uneven(-x).unflatten(1, (2, 4))[:, 1]
        return [self.conv(each) for each in (joined, x, y, moved, *parts)]

    model = Model(function, conv=nn.Conv1d(4, 4, 1, bias=False), uneven=nn.Conv1d(4, 8, 1))
    model.uneven.weight.data[:4] *= 100
    converted(model, 16, 4, 4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_linear_layers(dtype):
    def function(self, x):
        x = x + self.down(F.gelu(self.up(x), approximate="tanh"))
        return F.relu6(8 * self.norm(self.head(x.flatten(1))))

    layers = {"up": nn.Linear(6, 16), "down": nn.Linear(16, 6), "head": nn.Linear(18, 7)}
    model, x = Model(function, **layers, norm=nn.BatchNorm1d(7)).to(dtype), torch.randn(32, 3, 6, dtype=dtype)
    served = convert(model, calibration=[x])
    assert_near(served(x), model(x))
    assert served(x[:0]).shape == (0, 7)
    assert set(operators(served)) - {"to"} == {"quantize*", "linear*", "mul", "relu6"}


def test_a_residual_is_overwritten_only_by_its_last_reader():
    def function(self, x):
        first = self.a(x)
        second = self.b(self.c(first)) + first
        third = self.c(second) + first
        fourth = self.b(third) + third
        return self.c(self.b(fourth)) + fourth

    model = Model(function, **{name: nn.Conv1d(4, 4, 3, padding=1) for name in "abc"})
    calls = operators(converted(model, 3, 4, 9))
    assert calls == {"quantize*": 1, "conv*": 6, "conv_over_residual": 1}


def test_the_bias_makes_up_for_the_rounding_of_weights():
    """One large weight rounds all the others of its output to nothing."""
    layer = nn.ConvTranspose1d(128, 4, 3, stride=2, padding=1, groups=2).requires_grad_(False)
    layer.weight.fill_(0.003)[::64] = 1
    x = torch.rand(16, 128, 4)
    error = convert(layer, calibration=x.split(10))(x) - layer(x)
    assert error.mean((0, 2)).abs().max() < 0.005  # it would be 0.13


def test_branches_of_torch_cond_are_stored_too():
    def function(self, x):
        return torch.cond(x.sum() > 0, lambda y: y.view(-1, 4) * 2, lambda y: -y.view(-1, 4), (self.conv(x),))

    model, x = Model(function, conv=nn.Conv2d(3, 4, 3)), torch.rand(2, 3, 6, 6) - 0.4
    served = pickle.loads(pickle.dumps(convert(model, calibration=[x, -x])))
    assert_near([served(x), served(-x[:1])], [model(x), model(-x[:1])])


def test_what_must_not_be_fused():
    """The results differ grossly if a norm is folded into shared weights or a shared result."""

    def function(self, x):
        y = self.conv(x)
        shared = self.one(self.conv(x)), self.other(self.conv(-x))
        sums = torch.add(self.conv(x), x, alpha=3), self.conv(x) + x.mean(1, keepdim=True)
        return y, self.one(y), *shared, self.of_batch(self.conv(x)), *sums, F.relu6(self.conv(9 * x))

    norms = {"one": nn.BatchNorm1d(4), "other": nn.BatchNorm1d(4)}
    model = Model(
        function, conv=nn.Conv1d(4, 4, 1), **norms, of_batch=nn.BatchNorm1d(4, track_running_stats=False)
    )
    served = converted(model, 4, 4, 9)
    assert [operators(served)[name] for name in ("conv*", "batch_norm", "add")] == [7, 2, 2]
    assert sum(key.endswith("packed_weight") for key in served.state_dict()) == 3


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_writes_through_views_and_computed_weights():
    def function(self, x):
        y = self.norm(self.first(x))
        y[:, :2] *= -3
        return self.second(y)

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        first = nn.utils.weight_norm(nn.Conv1d(3, 4, 3))
    second = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3))
    served = converted(Model(function, first=first, norm=nn.BatchNorm1d(4), second=second), 2, 3, 20)
    assert (operators(served)["conv*"], operators(served)["batch_norm"]) == (2, 0)


def test_a_model_that_reads_strides_and_writes_to_its_input():
    def frames(x):
        return x.contiguous().as_strided((x.shape[0], 7, 16), (64, 8, 1))

    def function(self, x):
        x -= 1
        y = self.conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.linear(frames(x)), self.linear(frames(y))

    model = Model(function, conv=nn.Conv2d(4, 4, 1), linear=nn.Linear(16, 4))
    x = torch.randn(4, 4, 4, 8).permute(3, 2, 1, 0)
    batch = x.clone()
    served = convert(model, calibration=[batch])
    assert torch.equal(batch, x)
    assert_near(served(x.clone()), model(x.clone()))


def test_a_nan_in_a_float_residual_is_refused():
    model = Model(lambda self, x: self.linear(F.relu(self.linear(x) + x.log())), linear=nn.Linear(4, 4))
    x = torch.rand(8, 4) + 1
    with pytest.raises(ValueError, match="a NaN reached"):
        convert(model, calibration=[x])(-x)


def test_the_state_of_a_channels_last_model_is_contiguous():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 1)).to(memory_format=torch.channels_last)
    served = converted(model, 2, 4, 6, 6, where=lambda name, layer: name != "0")
    state = nn.Sequential(copy.deepcopy(served)).state_dict()
    assert all(tensor.is_contiguous() for tensor in state.values())
    assert torch.equal(state["0.network.layer_0_weight"], model[0].weight)


def test_a_write_after_a_dropout_reaches_its_input():
    def function(self, x):
        y = self.linear(x)
        return self.dropout(self.linear(self.dropout(y).relu_()) + y)

    converted(Model(function, linear=nn.Linear(4, 4), dropout=nn.Dropout()), 16, 4)


def test_layers_under_autocast():
    def function(self, x):
        with torch.autocast("cpu", enabled=False):
            y = self.linear(x)
            return y @ y.T

    served, x = converted(Model(function, linear=nn.Linear(4, 4)), 8, 4), torch.randn(3, 4)
    with torch.autocast("cpu"):
        found = served(x)
    assert operators(served)["linear*"] == 1
    assert_close(found, served(x), rtol=0, atol=0)


def test_tables_and_recurrent_layers_convert_as_without_calibration():
    model = Model(
        lambda self, x: self.head(self.gru(self.words(x))[0]),
        words=nn.Embedding(20, 16),
        gru=nn.GRU(16, 16, batch_first=True),
        head=nn.Linear(16, 3),
    )
    ids, reports = torch.randint(20, (8, 6)), []
    served = convert(model, calibration=[ids], report=reports.append)
    assert (reports[0].converted, reports[0].left) == (("words", "gru", "head"), ())
    assert_near(copy.deepcopy(served)(ids[:1, :4]), model(ids[:1, :4]))


# ---- What is left ----


def test_what_is_left_is_true_float_and_is_reported():
    def function(self, x):
        y = self.declined(x)
        return y, self.conv(y), F.conv1d(self.unbatched(x[0]), y[:1, :, :2]), x.mT @ self.matrix.weight

    layers = {name: nn.Conv1d(4, 4, 1) for name in ("declined", "conv", "unbatched", "unused")}
    model, x = Model(function, **layers, matrix=nn.Linear(4, 4)), torch.randn(2, 4, 9)
    with pytest.warns(FloatLayersWarning, match="converted 1 layer, and left 3 in float") as caught:
        served = convert(model, calibration=[x], where=lambda name, layer: layer is not model.declined)
    assert caught[0].filename == __file__
    for line in (
        "declined: `where` declined",
        "unbatched: its input has no dimension",
        "matrix: the graph uses",
    ):
        assert f"64 bytes in {line}" in str(caught[0].message)
    found, expected = served(x), model(x)
    assert [torch.allclose(*pair, atol=1e-6) for pair in zip(found, expected, strict=True)] == [
        True,
        False,
        True,
        True,
    ]


def test_a_useless_result_gets_a_warning():
    model = Model(lambda self, x: self.linear(x * torch.tensor([1e4, 1])), linear=nn.Linear(2, 2, bias=False))
    model.linear.weight.data[:, 0] = 0
    with pytest.warns(RuntimeWarning, match=r"error is \d+% of"):
        convert(model, calibration=[torch.randn(50, 2)])


# ---- Arguments, results and sizes ----


@dataclasses.dataclass
class Scores:
    values: torch.Tensor
    extras: dict


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, others, negate=False, mask=None):
        y = self.linear(x) + others["shift"]
        return Scores(-y if negate else y, {"rows": x.shape[0], "mask": mask})


def test_arguments_and_results_keep_their_structure():
    model, x, others = TwoInputs(), torch.randn(9, 4), {"shift": torch.randn(9, 4)}
    batches = [(x, others, True), {"others": {"shift": x[:1]}, "x": x[:1], "negate": True, "mask": None}]
    served = pickle.loads(pickle.dumps(convert(model, calibration=batches)))
    found = served(x, negate=True, others=others)
    assert type(found) is Scores and found.extras == {"rows": 9, "mask": None}
    assert_near(found.values, model(x, others, True).values)
    with pytest.raises(TypeError, match="must be called with the same"):
        served(x, others)
    with pytest.raises(TypeError, match="negate must be True, as in calibration, not 2"):
        served(x, others, 2)


def test_keys_may_change_their_order_unless_the_model_relies_on_it():
    x = {"a": torch.randn(8, 4), "b": torch.randn(8, 4)}
    backwards = dict(reversed(x.items()))
    model = Model(lambda self, x: self.linear(x[0]["a"]) - x[0]["b"], linear=nn.Linear(4, 4))
    served = copy.deepcopy(convert(model, calibration=[([x],), ([backwards],)]))
    assert_near(served([backwards]), model([x]))
    served = convert(Model(lambda self, x: torch.cat(list(x.values()))), calibration=[(x,)])
    with pytest.raises(TypeError, match=r"must be a dict \['a', 'b'\]"):
        served(backwards)


def test_a_train_that_returns_nothing():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

    assert operators(converted(Frozen(nn.Linear(4, 4)), 8, 4))["linear*"] == 1


def test_sizes_on_which_the_model_branches_are_refused():
    def function(self, x):
        y = self.conv(x)
        return -y if x.shape[0] == 1 or x.shape[2] % 2 else y

    model = Model(function, conv=nn.Conv1d(2, 2, 1))
    loader = DataLoader(TensorDataset(torch.randn(50, 2, 8)), batch_size=16)
    served, x = convert(model, calibration=loader), torch.randn(3, 2, 12)
    assert_near(served(x), model(x), 0.1)
    with pytest.raises(ValueError, match=r"x.shape\[0\] >= 2"):
        served(x[:1])
    with pytest.raises(ValueError, match=r"x.shape\[2\] % 2"):
        served(x[..., :7])


def test_a_model_for_single_samples():
    served = converted(Model(lambda self, x: self.linear(x.view(1, 6)), linear=nn.Linear(6, 9)), 1, 2, 3)
    with pytest.raises(ValueError, match=r"x.shape\[0\] == 1.* 2 or more"):
        served(torch.randn(2, 2, 3))


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"calibration": []}, ValueError, "no batches"),
        ({"calibration": X}, TypeError, r"give \[batch\]"),
        ({"calibration": {"input": X}}, TypeError, r"give \[batch\]"),
        ({"calibration": 3}, TypeError, "iterable of batches"),
        ({"calibration": [X.numpy()]}, TypeError, "batch 0 must be a tensor, .* not ndarray"),
        ({"calibration": [(X.numpy(),)]}, TypeError, "'input' holds a value of type ndarray"),
        ({"calibration": [(X, X)]}, TypeError, "no labels"),
        ({"calibration": [X[:0]]}, ValueError, "batch 0 is empty"),
        ({"calibration": [X.T]}, RuntimeError, "calling the float model"),
        ({"calibration": [X, X.T]}, ValueError, "batch 1, which must be like batch 0"),
        ({"calibration": [X, X * torch.nan]}, ValueError, "(?s)a NaN or an infinity.*batch 1"),
        ({"calibration": [X / 0]}, ValueError, "(?s)a NaN or an infinity.*batch 0"),
        ({"inplace": True}, ValueError, "use what convert"),
        ({"bits": 4}, ValueError, "no other dtype, bits"),
        ({"dtype": torch.float16}, ValueError, "no other dtype, bits"),
        ({"device": "meta"}, ValueError, "for the CPU"),
    ],
)
def test_bad_calibration(options, error, message):
    with pytest.raises(error, match=message):
        convert(nn.Linear(4, 3), **{"calibration": [X]} | options)


def test_bad_models():
    with pytest.raises(RuntimeError, match=r"torch\.export can capture"):
        convert(Model(lambda self, x: x if x.sum() > 0 else -x), calibration=[X])
    counting = Model(lambda self, x: x + self.count.add_(1))
    counting.register_buffer("count", torch.zeros(1))
    with pytest.raises(ValueError, match="changes its 'count'"):
        convert(counting, calibration=[X])
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        scripted = nn.Sequential(torch.jit.script(nn.Linear(4, 3)))
    with pytest.raises(TypeError, match="cannot read TorchScript"):
        convert(scripted, calibration=[X])
    spoilt = nn.Sequential(nn.Linear(4, 3))
    spoilt[0].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"(?s)not all finite.*the layer '0'"):
        convert(spoilt, calibration=[X])


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("batch", [X, 0 * X], ids=["differs", "silent"])
@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_model_that_carries_state_is_refused(is_buffer, batch):
    def function(self, x):
        y, self.past = x + self.past, x[-1:]
        return self.linear(y)

    model = Model(function, linear=nn.Linear(4, 3))
    model.past = nn.Buffer(torch.zeros(1, 4)) if is_buffer else torch.zeros(1, 4)
    with pytest.raises(ValueError, match="changes its 'past'"):
        convert(model, calibration=[batch])


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_caches_are_allowed():
    def function(self, x):
        if self.table is None:
            self.table = torch.arange(4.0)
        self.last = self.linear(x + self.table)
        return self.last

    model = Model(function, linear=nn.Linear(4, 3))
    model.register_buffer("table", None)
    converted(model, 8, 4)


def test_padding_in_a_float_encoder_is_not_taken_for_a_wrong_graph():
    def function(self, x):
        return self.head(self.encoder(x, src_key_padding_mask=x[..., 0] == 0))

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    model, x = Model(function, encoder=encoder, head=nn.Linear(4, 4)), torch.randn(3, 5, 4)
    x[0, 3:] = 0
    assert_near(convert(model, calibration=[x], where=lambda name, layer: name == "head")(x), model(x))


def test_a_graph_that_differs_from_the_model_is_refused():
    with pytest.raises(RuntimeError, match="does not give the model's results"):
        convert(Model(lambda self, x: -x if torch.compiler.is_exporting() else x), calibration=[X])


def test_constant_data_and_progress(capsys):
    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.ReLU6(), nn.Linear(3, 2))
    assert_near(convert(model, calibration=[0 * X], progress=True)(0 * X), model(0 * X))
    assert "1/1" in capsys.readouterr().err


# ---- Programs ----

ROOT = Path(__file__).parents[2]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/calibration.md").read_text(), re.S | re.M)
    assert len(blocks) == 2
    exec("".join(blocks), {})


def test_the_example_on_a_tiny_model_of_transformers(tmp_path, capsys):
    transformers, image = pytest.importorskip("transformers"), pytest.importorskip("PIL.Image")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=3)
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    settings = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    image.fromarray(torch.randint(256, (40, 50), dtype=torch.uint8).numpy()).save(tmp_path / "gray.png")
    main = runpy.run_path(str(ROOT / "python/examples/classify.py"))["main"]
    main([str(tmp_path / "gray.png"), "--model", str(tmp_path), "--save", str(tmp_path / "model.pt")])
    out = capsys.readouterr().out
    assert "converted 6 layers, and left none" in out and out.count("LABEL_") == 3
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "config.json")])
    assert "cannot identify image" in capsys.readouterr().err

    served, x = torch.load(tmp_path / "model.pt", weights_only=False), torch.rand(2, 3, 32, 32) / 2 - 0.25
    found, expected = served(pixel_values=x, labels=None), model(x)
    assert type(found) is type(expected) and served.config.num_labels == 3
    assert_near(found, expected, 0.1)


@pytest.mark.skipif("x86" not in torch.backends.quantized.supported_engines, reason="the peer needs x86")
def test_the_benchmark_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "bench/python"), *sys.path])
    runpy.run_path(str(ROOT / "bench/python/__main__.py"))
    arguments = ["--smoke", "--filter", "py_vision/*", "--json", str(tmp_path / "results.json")]
    assert importlib.import_module("command").main(arguments) == 0
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [set(result["peers"]) for result in results] == [{"x86", "x86_frozen"}] * 2
