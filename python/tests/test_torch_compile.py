"""The operators, and the modules under torch.compile and torch.export, against eager calls."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kern
from kern.torch import EmbeddingBags, Observer, QuantizedEmbeddingBags, QuantizedLinear, convert

TABLES = [(9, 4), (9, 2)]
INDICES, OFFSETS = torch.tensor([3, 1, 1, 0, 8, 2]), torch.tensor([0, 1, 3, 3, 6])
fused_and_not = pytest.mark.parametrize("optimizer", [None, kern.Optimizer()], ids=["sparse", "fused"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def state(model):
    return model.state_dict(), [p.grad if p.grad is None else p.grad.to_dense() for p in model.parameters()]


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused = EmbeddingBags(TABLES, optimizer=kern.Optimizer("adam"))
        self.sparse = EmbeddingBags(TABLES, pooling="mean")
        self.quantized = QuantizedEmbeddingBags.from_float(self.sparse)
        self.observer = Observer("moving_average")
        self.top = QuantizedLinear.from_float(nn.Linear(6, 3))

    def forward(self, indices, offsets, factors):
        x = self.fused(indices, offsets, factors) + self.fused(indices, offsets, factors)  # two equal lookups
        x = x + self.sparse(indices, offsets) + self.quantized(indices, offsets)
        self.observer(x)  # whose result is unused
        return self.top(x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_training_equals_eager_and_compiles_once(backend):
    eager = Everything()
    model = copy.deepcopy(eager)
    run, addresses = compiled(model, backend, dynamic=True), [t.data_ptr() for t in model.fused.weights]
    for step in range(3):
        offsets = torch.arange(4 + 2 * step + 1) * 3
        indices = torch.randint(9, (int(offsets[-1]),))
        factors = torch.rand(len(indices), requires_grad=True)
        eager.fused.learning_rate = model.fused.learning_rate = 0.5**step
        outcomes = []
        for call in (run, eager):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                result = call(indices, offsets, factors)
            result.sum().backward()
            outcomes.append((result, factors.grad))
            factors.grad = None
        assert_close(*outcomes)
    assert model.fused.step == 3 and addresses == [t.data_ptr() for t in model.fused.weights]
    assert_close(state(model), state(eager))


@fused_and_not
def test_two_compiled_forwards_before_a_backward(optimizer):
    eager = EmbeddingBags(TABLES, optimizer=optimizer)
    module = copy.deepcopy(eager)
    for call in (compiled(module), eager):
        for result in [call(INDICES, OFFSETS), call(INDICES.flip(0), OFFSETS)]:
            result.sin().sum().backward()
    assert_close(state(module), state(eager))


def test_tables_train_where_the_compiler_claims_to_be_exporting(monkeypatch):
    """The compiler of PyTorch 2.8 to 2.11 does so. With later versions, only the second step can tell."""
    module = EmbeddingBags(TABLES, optimizer=kern.Optimizer())
    compiled(module)(INDICES, OFFSETS).sum().backward()
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    module(INDICES, OFFSETS).sum().backward()
    assert module.step == 2


def test_a_recomputed_lookup_sees_the_rows_before_their_update():
    def step(model):
        return checkpoint(lambda: model[1](model[0](INDICES, OFFSETS)), use_reentrant=False)

    eager = nn.ModuleList(
        [EmbeddingBags(TABLES, optimizer=kern.Optimizer(), learning_rate=1), nn.Linear(6, 1)]
    )
    model = copy.deepcopy(eager)
    compiled(step)(model).sum().backward()
    eager[1](eager[0](INDICES, OFFSETS)).sum().backward()
    assert_close(state(model), state(eager))


def test_evaluation_trains_nothing():
    module, factors = (
        EmbeddingBags(TABLES, optimizer=kern.Optimizer()).eval(),
        torch.rand(6, requires_grad=True),
    )
    results = [call(INDICES, OFFSETS, factors) for call in (compiled(module), module)]
    assert_close(*(torch.autograd.grad(result.sum(), factors) for result in results))
    assert module.step == 0


class Served(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = EmbeddingBags(TABLES, optimizer=kern.Optimizer())
        self.bag, self.words = nn.EmbeddingBag(9, 6, padding_idx=1), nn.Embedding(9, 6)
        self.top = nn.Linear(6, 3)

    def forward(self, indices, offsets):
        x = self.bags(indices, offsets) + self.bag(indices, offsets[:2]) + self.words(indices[:2])
        return self.top(x)


def test_a_converted_model_compiles_and_sees_new_weights():
    model = convert(Served())
    run = compiled(model)
    for _ in range(2):
        model.load_state_dict(convert(Served()).state_dict())
        with torch.inference_mode():
            assert_close(run(INDICES, OFFSETS), model(INDICES, OFFSETS))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_needs_no_module(strict):
    model = convert(Served(), where=lambda name, layer: name != "bags")
    expected, exported = (
        model(INDICES, OFFSETS),
        torch.export.export(model, (INDICES, OFFSETS), strict=strict),
    )
    assert "module_lookup" not in str(exported.graph)
    assert_close(exported.module()(INDICES, OFFSETS), expected)


def test_opcheck():
    ops, factors, layer = (
        torch.ops.kern,
        torch.rand(6, requires_grad=True),
        QuantizedLinear.from_float(nn.Linear(6, 3)),
    )
    fused = EmbeddingBags(TABLES, optimizer=kern.Optimizer(), learning_rate=0)  # since calls are repeated
    anchor = fused.anchor.detach().requires_grad_()  # the module would refuse opcheck's autograd.grad()
    observer, bags, x = Observer(), (INDICES, OFFSETS, factors), torch.rand(2, 6, requires_grad=True)
    packed = list(QuantizedEmbeddingBags.from_float(fused).weights)
    for op, args in [
        (ops.lookup, (packed, "q8", [4, 2], INDICES, OFFSETS, None, [0, 1], "none", "fail")),
        (ops.module_lookup, (fused._handle, anchor, *bags, [4, 2], "sum", True)),
        (
            ops.module_lookup_backward,
            (fused._handle, torch.zeros(1), *bags[:2], factors.detach(), torch.rand(2, 6), False, True),
        ),
        (ops.packed_linear, (x, layer.packed_weight, layer.bias.requires_grad_(), 3, 6, "int8", "relu")),
        (ops.unpack_weights, (layer.packed_weight, 3, 6, "int8")),
        (ops.linear, (x, torch.arange(-9, 9, dtype=torch.int8).view(3, 6), torch.rand(3), None)),
        (ops.module_observe, (observer._handle, torch.rand(5))),
    ]:
        torch.library.opcheck(op.default, args)


def test_a_handle_outlived():
    with pytest.raises(RuntimeError, match="deleted, or is in another process"):
        torch.ops.kern.module_observe(Observer()._handle, torch.ones(1))
