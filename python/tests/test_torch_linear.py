"""QuantizedLinear stands wherever torch.nn.Linear stood, and refuses by name what it cannot do."""

import copy
import io
import pickle
import weakref
from pathlib import Path

import pytest
import torch
from distributed_ranks import ranks  # noqa: F401
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

import kern
from kern import _native
from kern.torch import QuantizedLinear, convert
from kern.torch._expand import expand
from kern.torch._linear_ops import apply_expanded
from kern.torch._weight_form import WeightForm

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit.* is deprecated|nested tensors is in prototype)")

FIXTURES = Path(__file__).parent / "fixtures"
FORMS = {
    "int8": {},
    "int4": {"bits": 4},
    "int8 in groups": {"group_size": 64},
    "float16": {"dtype": torch.float16},
    "bfloat16": {"dtype": torch.bfloat16},
}
ACTIVATIONS = {
    "relu": nn.ReLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "silu": nn.SiLU(),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


@pytest.fixture(params=FORMS)
def options(request):
    return FORMS[request.param]


def new_layer(bias=True, **options):
    return QuantizedLinear.from_float(nn.Linear(40, 19, bias), **options)


def assert_near(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0.03)


def assert_same(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0)


def as_float(layer):
    plain = nn.Linear(layer.in_features, layer.out_features, device="meta")
    plain.weight = nn.Parameter(layer.weight.clone())
    plain.bias = None if layer.bias is None else nn.Parameter(layer.bias.detach().clone())
    return plain


# ---- Results ----


@pytest.mark.parametrize("bias", [False, True])
def test_it_is_called_as_the_float_layer_is(options, bias):
    plain, x = nn.Linear(40, 19, bias), torch.randn(2, 3, 40)
    plain.weight.data[0] = 0
    layer = QuantizedLinear.from_float(plain, **options)
    assert_close(layer.weight, plain.weight.data, rtol=0, atol=0.02 if layer.bits == 4 else 1e-3)
    for part in (x, x[0, 0], x[:0], x.transpose(0, 1), x[:, 0], x.bfloat16(), x.half(), nn.Parameter(x)):
        assert_near(layer(part), as_float(layer)(part.float()).to(part.dtype))
    assert_same(layer(x[0].to_sparse()), layer(x[0]))


def test_buffers_may_have_any_layout():
    layer, x = new_layer(), torch.randn(3, 40)
    expected = layer(x)
    layer.packed_weight, layer.bias = (each.repeat_interleave(2)[::2] for each in layer.buffers())
    assert_same(layer(x), expected)
    layer.packed_weight = layer.packed_weight[:-1].clone()
    with pytest.raises(ValueError, match="truncated"):
        layer(x)


def test_a_transposed_matrix_gives_the_same_bytes(options):
    weight = torch.randn(40, 19).bfloat16().T
    ours, theirs = (QuantizedLinear.from_weights(w, **options) for w in (weight, weight.contiguous()))
    assert_same(ours.packed_weight, theirs.packed_weight)


@pytest.mark.parametrize("inputs", [40, 600])
def test_each_output_has_its_own_range(inputs):
    weight = torch.randn(5, inputs) * torch.tensor([[1], [1e-3], [1e-20], [1e37], [0]])
    weight = torch.cat([weight, weight.abs(), -weight.abs()])
    largest, errors = weight.abs().amax(1), (QuantizedLinear.from_weights(weight).weight - weight).abs()
    assert (errors.amax(1) <= largest / 253).all()
    ends = torch.stack([weight.argmin(1), weight.argmax(1)], dim=1)
    assert (errors.gather(1, ends).amin(1) <= 1e-6 * largest).all()
    assert inputs < 512 or (errors[5:].amax(1) <= largest[5:] / 505).all()  # one sign gets all of the codes


def test_a_new_layer_gives_zeros(options):
    assert_same(QuantizedLinear(40, 19, **options)(torch.randn(40)), torch.zeros(19))


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (8, 37), (33, 600)])
def test_other_devices_read_the_same_weights(options, shape):
    layer = QuantizedLinear.from_weights(torch.randn(shape), torch.randn(shape[0]), **options)
    form = WeightForm.of(layer.packed_dtype, layer.bits, layer.group_size)
    at_odd_address = functional.pad(layer.packed_weight, (1, 0))[1:]
    assert_same(weight := expand(at_odd_address, *shape, form), layer.weight)
    layer.activation, x = "silu", torch.randn(3, shape[1]).half() / shape[1] ** 0.5
    assert_near(apply_expanded(x, weight, layer.bias, layer.activation), layer(x))


@pytest.mark.parametrize("activation", ["none", *ACTIVATIONS])
def test_gradients_reach_the_input_and_the_bias(options, activation):
    layer, x = new_layer(**options), torch.randn(2, 3, 40, requires_grad=True)
    layer.activation, layer.bias = activation, nn.Parameter(layer.bias)
    plain, activate = as_float(layer), ACTIVATIONS.get(activation, nn.Identity())
    ours, unactivated = layer(x), plain(x)
    assert_near(ours, activate(unactivated))
    factors = torch.rand(2, 3, 19) * (unactivated.abs() > 0.05)  # ReLU's gradient jumps at 0
    expected = torch.autograd.grad(activate(unactivated), (x, plain.bias), factors)
    assert_near(torch.autograd.grad(ours, (x, layer.bias), factors), expected)
    assert layer(x.detach()).requires_grad
    with torch.no_grad():
        assert_same(layer(x), ours)


def test_a_forward_gradient_is_refused():
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode gradient"):
        new_layer()(forward_ad.make_dual(torch.ones(40), torch.ones(40)))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_function_transforms():
    layer, other, x = new_layer(), new_layer(), torch.randn(3, 40)
    assert_same(torch.vmap(layer)(x), layer(x))
    assert_same(torch.func.functional_call(layer, other.state_dict(), x), other(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_float_layers_type(dtype):
    layer, x = new_layer(), torch.randn(3, 40, requires_grad=True)
    with torch.autocast("cpu", dtype):
        ours, theirs = layer(x), as_float(layer)(x)
        assert_same(layer(x.detach()), ours)
    assert_near(ours, theirs)
    assert_near(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_inputs(layout):
    layer, parts = QuantizedLinear.from_float(nn.Linear(8, 8)), [torch.randn(2, 8), torch.randn(5, 8)]
    x = torch.nested.nested_tensor(parts, layout=layout)
    assert_same((layer(x) + x).unbind(), [layer(part) + part for part in parts])
    x.requires_grad_()
    sum(part.sum() for part in layer(x).unbind()).backward()
    assert_close(x.grad.unbind()[1], layer.weight.sum(0).expand(5, 8))


# ---- Writes ----


def write_through_numpy(layer, source):
    """As a collective operation does, it leaves the tensors' versions as they were."""
    for ours, theirs in zip(layer.buffers(), source.buffers(), strict=True):
        ours.numpy()[:] = theirs.numpy()


UPDATES = {
    "memory": write_through_numpy,
    "load": lambda layer, source: layer.load_state_dict(source.state_dict()),
    "assign": lambda layer, source: layer.load_state_dict(source.state_dict(), assign=True),
    "tie": lambda layer, source: layer.share_weights(source),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("update", UPDATES)
def test_weights_are_never_stale(update, mode):
    with mode():
        layer, source, x = new_layer(bias=False), new_layer(bias=False), torch.randn(3, 40)
        assert not torch.equal(layer(x), source(x)) and not torch.equal(layer.weight, source.weight)
        UPDATES[update](layer, source)
        assert_same((layer(x), layer.weight), (source(x), source.weight))


def test_a_float_layers_state_is_converted(options):
    layer, plain = new_layer(**options), nn.Linear(40, 19)
    layer.load_state_dict(plain.state_dict())
    assert_same(layer.state_dict(), QuantizedLinear.from_float(plain, **options).state_dict())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        "layer.weight.data += 1",
        "layer.weight += 1",
        "layer.weight.data = ones",
        "layer.weight = nn.Parameter(ones)",
        "layer.weight.copy_(ones)",
        "layer.weight.data.addmm_(ones[:, :2], ones[:2])",
        "layer.weight[0] = 1",
        "layer.weight[ones > 0] = 1",
        "layer.weight[0][1:].zero_()",
        "layer.weight.T.detach().mul_(2)",
        "layer.weight.reshape(-1).contiguous().float().cpu().zero_()",
        "layer.weight.chunk(2)[1].zero_()",
        "layer.weight.numpy()[0] = 1",
        "torch.add(ones, 1, out=layer.weight)",
        "torch._foreach_add_([layer.weight], 1)",
        "nn.init.normal_(layer.weight)",
        "layer.quantized_weight = ones",
        "layer.scale = ones[:, 0]",
    ],
)
def test_a_write_that_would_be_lost_is_refused(write, mode):
    names = {"layer": new_layer(), "ones": torch.ones(19, 40), "nn": nn, "torch": torch}
    with mode(), pytest.raises((RuntimeError, ValueError), match="read-only"):
        exec(write, names)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_copy_of_the_weight_is_a_plain_tensor(mode):
    with mode():
        weight = new_layer().weight
        for other in (weight.clone(), weight + 0, weight.double(), copy.deepcopy(weight)):
            assert type(other) is torch.Tensor and other.tolist() == weight.tolist()
            other.zero_()
        assert_same(pickle.loads(pickle.dumps(weight)), torch.from_numpy(weight.numpy().copy()))
        assert repr(weight.T[1]) == repr(weight.clone()[:, 1])


# ---- Parents that read the weight ----


class Reader(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        called = self.layer(x.to(self.layer.weight.dtype))
        return called + functional.linear(x, self.layer.weight, self.layer.bias)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_parent_reads_the_models_type(dtype, bias):
    plain, x = nn.Linear(40, 19, bias, dtype=dtype), torch.randn(3, 40, dtype=dtype)
    for layer in QuantizedLinear.from_float(plain), QuantizedLinear.from_float(plain.float()).to(dtype):
        assert_close(Reader(layer)(x), Reader(plain.to(dtype))(x), rtol=0, atol=0.05)


def test_asking_about_the_weight_expands_nothing(monkeypatch):
    monkeypatch.delattr(_native, "weights_unpack")
    layer = new_layer().half()
    assert layer.weight is layer.weight and isinstance(layer.weight, torch.Tensor)
    for weight in layer.weight, layer.weight.data, layer.weight.T.T:
        assert (weight.dtype, weight.shape, weight.device.type) == (torch.float16, (19, 40), "cpu")


def reloaded(script):
    torch.jit.save(script, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


CAPTURES = {
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "script": lambda model, x: reloaded(torch.jit.script(model)),
    "trace": lambda model, x: reloaded(torch.jit.trace(model, x)),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
}


class Scaler(Reader):
    def forward(self, x):
        self.layer.weight.mul_(2)
        return x + 1


class RowScaler(Reader):
    def forward(self, x):
        self.layer.weight.data[0].mul_(x[0, 0])
        return x + 1


@pytest.mark.parametrize("writer", [Scaler, RowScaler])
@pytest.mark.parametrize(
    "make", [lambda: nn.Linear(40, 19), lambda: nn.Embedding(5, 8)], ids=["linear", "table"]
)
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_write_in_a_graph_is_refused(capture, make, writer):
    torch.compiler.reset()
    model, x = writer(convert(make())), torch.randn(3, 40)
    # TorchScript drops the message, and points at the line.
    with pytest.raises(RuntimeError, match=r"mul_.*\n.*<--- HERE" if capture == "script" else "read-only"):
        CAPTURES[capture](model, x)(x)


class Copier(Reader):
    def forward(self, x):
        copy = self.layer.weight.t().contiguous()
        return x @ copy.add_(1) + x @ self.layer.weight.T


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_graph_may_write_to_a_copy_of_the_weight(capture, mode):
    torch.compiler.reset()
    model, x = Copier(new_layer()), torch.randn(3, 40)
    with mode():
        assert_close(CAPTURES[capture](model, x)(x), model(x))


def test_a_weight_may_leave_a_graph():
    class Rows(Reader):
        def forward(self, x):
            return self.layer.weight[: x.shape[0]]

    torch.compiler.reset()
    model, x = Rows(new_layer()), torch.ones(2)
    rows = torch.compile(model, backend="aot_eager")(x)
    assert_same(torch.compile(lambda: rows + 0, backend="aot_eager")(), model(x) + 0)
    with pytest.raises(RuntimeError, match="read-only"):
        rows.zero_()
    assert_same(torch.export.export(model, (x,)).run_decompositions().module()(x), model(x) + 0)


def test_a_trace_that_asks_for_the_weights_type_expands_nothing():
    class Caster(Reader):
        def forward(self, x):
            return self.layer(x.to(self.layer.weight.dtype))

    assert "unpack_weights" not in str(torch.jit.trace(Caster(new_layer()), torch.ones(40)).inlined_graph)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_tied_bias_stays_tied(inplace):
    model = nn.ModuleList([nn.Linear(40, 19), nn.Linear(40, 19)])
    model.bias = model[1].bias = model[0].bias
    served, x = convert(model, inplace=inplace), torch.zeros(40)
    assert (served.bias is model.bias) == inplace
    for each in served, copy.deepcopy(served).bfloat16():
        nn.init.ones_(each.bias)
        assert each[0](x).tolist() == each[1](x).tolist() == [1] * 19


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_graph_holds_the_buffer_and_follows_it(capture, bias):
    torch.compiler.reset()
    model, other = (Reader(new_layer(bias).bfloat16()) for _ in range(2))
    model.layer.activation = other.layer.activation = "relu"
    x = torch.randn(3, 40).bfloat16()
    expected, graph = model(x), CAPTURES[capture](model, x)
    assert_same(graph(x), expected)
    for name, buffer in other.layer.named_buffers():
        getattr(graph.layer, name).copy_(buffer)
    assert_same(graph(x), other(x))


def test_a_compiled_layer_heeds_autocast():
    torch.compiler.reset()
    layer, x = new_layer(), torch.randn(3, 40)
    with torch.autocast("cpu"):
        assert_same(CAPTURES["compile"](layer, x)(x), layer(x))


# ---- Copies, moves and state ----


def test_the_weights_are_held_once(options):
    layer = QuantizedLinear.from_weights(torch.randn(256, 1024), **options)
    layer(torch.ones(1024))
    bits = layer.bits if layer.packed_dtype == torch.int8 else 16
    assert sum(buffer.nbytes for buffer in layer.buffers()) < (bits / 8 + 0.15) * layer.weight.numel()
    buffer = weakref.ref(layer.packed_weight)
    assert layer.to("meta").weight.is_meta and buffer() is None


def test_copies_and_moves(options):
    layer, x = new_layer(bias=False, **options), torch.randn(3, 40)
    layer.activation = "relu"
    expected, weight = layer(x), layer.weight
    copies = [copy.deepcopy(layer) for _ in range(5)]
    for other in (
        pickle.loads(pickle.dumps(layer)),
        copies[0].half().float(),
        copies[1].double(),
        copies[2].type(torch.float32),
        copies[3].share_memory(),
        copies[4].to("cpu", torch.float32),
    ):
        assert_same((other(x), other.weight), (expected, weight))
        assert other.packed_weight.data_ptr() != layer.packed_weight.data_ptr()
    assert copies[3].packed_weight.is_shared()


def test_the_meta_device(options):
    layer, x = new_layer(**options), torch.randn(3, 40)
    with torch.device("meta"):
        assigned, filled = new_layer(**options), QuantizedLinear(40, 19, **options)
    assert assigned(x.to("meta")).shape == (3, 19) and assigned.weight.is_meta
    with pytest.raises(RuntimeError, match="the layer is on meta"):
        assigned(x)
    assigned.load_state_dict(layer.state_dict(), assign=True)
    filled.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert assigned.packed_weight.data_ptr() == layer.packed_weight.data_ptr()
    assert_same((assigned(x), filled(x)), (layer(x), layer(x)))


def damaged(state):
    state["packed_weight"][-1] ^= 1
    return state


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: damaged(new_layer(dtype=torch.float16).state_dict()), "checksum"),
        (lambda: new_layer(dtype=torch.bfloat16).state_dict(), "holds bfloat16 weights"),
        (lambda: QuantizedLinear(40, 20, dtype=torch.float16).state_dict(), r"weights of \(20, 40\)"),
        (lambda: nn.Linear(19, 40).state_dict(), "size mismatch"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(state, message, assign):
    layer = new_layer(dtype=torch.float16)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(RuntimeError, match=f"packed_weight cannot be loaded: .*{message}"):
        layer.load_state_dict(state(), assign=assign)
    assert_same(layer.state_dict(), before)


def test_a_float_layer_refuses_the_state_even_when_lenient():
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        nn.Linear(40, 19).load_state_dict(new_layer().state_dict(), strict=False)


def assert_holds_codes_of_version_1(layer, state):
    codes, scales, zero_points = kern.PackedWeights.from_buffer(layer.packed_weight).unpack_codes()
    assert_same(torch.from_numpy(codes), state["0.quantized_weight"])
    assert_same(torch.from_numpy(scales), state["0.scale"])
    assert not zero_points.any()


def test_what_version_1_stored():
    """kern 1.0 wrote a model's state, its pickle, its trace, and what the model gave."""
    saved = torch.load(FIXTURES / "linear-v1.pt", weights_only=False)
    with torch.device("meta"):
        model = nn.Sequential(
            QuantizedLinear(19, 17),
            QuantizedLinear(17, 5, bias=False, dtype=torch.float16),
            QuantizedLinear(5, 3, dtype=torch.bfloat16),
        )
    model.load_state_dict(saved["state"], assign=True)
    for loaded in model, saved["model"]:
        assert_same([layer.weight for layer in loaded], saved["weights"])
        assert_holds_codes_of_version_1(loaded[0], saved["state"])
    for loaded in model, saved["model"], torch.jit.load(io.BytesIO(saved["graph"])):
        assert_close(loaded(saved["x"]), saved["y"], rtol=0, atol=0.005)


def test_a_distributed_checkpoint_of_version_1(tmp_path):
    from torch.distributed.checkpoint import format_utils, save

    state = torch.load(FIXTURES / "linear-v1.pt", weights_only=False)["state"]
    save({key[2:]: state[key] for key in state if key.startswith("0.")}, checkpoint_id=tmp_path / "folder")
    format_utils.dcp_to_torch_save(tmp_path / "folder", tmp_path / "plain.pt")
    (layer := QuantizedLinear(19, 17)).load_state_dict(torch.load(tmp_path / "plain.pt"))
    assert_holds_codes_of_version_1(layer, state)


def write_by_collectives():
    table, layer = convert(nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 2)))
    for weight in table.weight, layer.weight.data:
        with pytest.raises(RuntimeError, match="read-only"):
            torch.distributed.broadcast(weight, 0)
        with pytest.raises(RuntimeError, match="read-only"):
            torch.distributed.all_reduce(weight)


def test_a_collective_cannot_write_to_the_weight(ranks):  # noqa: F811
    ranks.run(2, write_by_collectives)


def test_the_weight_lends_no_memory():
    weight = QuantizedLinear.from_float(nn.Linear(64, 2)).weight
    with pytest.raises(BufferError, match="take a clone"):
        torch.from_dlpack(weight)
    with pytest.raises(RuntimeError, match=r"share_memory\(\) on the layer"):
        weight.share_memory_()
    assert_close(
        QuantizedLinear.from_weights(weight, bits=4).weight.clone(), weight.clone(), rtol=0, atol=0.02
    )


@pytest.mark.parametrize("kind", [nn.Linear, nn.Embedding])
def test_a_layer_with_an_adapter_attached_is_left(kind):
    layer, reports = kind(4, 4), []
    layer.adapter = nn.Parameter(torch.ones(4))
    assert convert(nn.Sequential(layer), report=reports.append)[0].adapter.tolist() == [1] * 4
    assert "'adapter'" in reports[0].left[0].reason


def test_bad_arguments():
    layer, weight = QuantizedLinear(2, 2), torch.ones(2, 2)
    for call, error, message in [
        (lambda: QuantizedLinear(2, 2, dtype=torch.uint8), TypeError, "dtype must be"),
        (lambda: QuantizedLinear(40000, 1), ValueError, "at most 32768"),
        (lambda: QuantizedLinear(2, 2, bits=3), ValueError, "bits must be 8 or 4"),
        (lambda: QuantizedLinear(2, 2, group_size=48), ValueError, "group_size must be"),
        (lambda: QuantizedLinear(2, 2, dtype=torch.float16, bits=4), ValueError, "for a dtype of torch.int8"),
        (lambda: layer(torch.ones(2, dtype=torch.uint8)), TypeError, "the input must be"),
        (lambda: layer(torch.ones(2, dtype=torch.float64)), TypeError, "the input must be"),
        (lambda: layer(torch.ones(3)), ValueError, "2 inputs, not 3"),
        (lambda: layer(torch.ones(3, requires_grad=True)), ValueError, "2 inputs, not 3"),
        (lambda: layer([1.0, 2.0]), TypeError, "input must be of type Tensor"),
        (lambda: setattr(layer, "activation", "tanh"), ValueError, "activation must be one of"),
        (lambda: layer.share_weights(QuantizedLinear(2, 3)), ValueError, "source must have the weights"),
        (lambda: QuantizedLinear.from_float(nn.Conv1d(2, 2, 1)), TypeError, "of type Linear, not Conv1d"),
        (lambda: QuantizedLinear.from_float(nn.Linear(2, 2).double()), TypeError, "the module's dtype must"),
        (lambda: QuantizedLinear.from_weights(weight[0]), ValueError, "2 dimensions, not 1"),
        (lambda: QuantizedLinear.from_weights(weight, weight), ValueError, "bias must have the shape"),
        (lambda: QuantizedLinear.from_weights(weight * 1e9, None, torch.float16), ValueError, "all finite"),
        (lambda: kern.min_max(layer.weight), (TypeError, ValueError), "memory of its own"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, torch.nan])
def test_weights_must_be_finite(options, value):
    with pytest.raises(ValueError, match="not all finite"):
        QuantizedLinear.from_weights(torch.tensor([[1, value]]), **options)
