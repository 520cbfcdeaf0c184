"""kern.torch.Embedding and kern.torch.EmbeddingBag stand wherever PyTorch's layers stood."""

import copy
import inspect
import pickle

import pytest
import torch
import torch.distributed as dist
from distributed_ranks import ranks  # noqa: F401
from table_layers import (
    INDICES,
    OPTIONS,
    STARTS,
    assert_alike,
    compare_bags,
    compare_rows,
    kern_takes_few_indices,  # noqa: F401
    outcome,
    twins,
)
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import kern.torch
from kern.torch import Embedding, EmbeddingBag

GRID = INDICES.view(3, 4)
both_layers = pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_results_and_gradients_are_pytorchs(options):
    compare_rows(**options)
    for mode, has_end in ("sum", False), ("sum", True), ("mean", False), ("mean", True):
        compare_bags(mode=mode, include_last_offset=has_end, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Embedding", {"scale_grad_by_freq": True}),
        ("Embedding", {"dtype": torch.float64}),
        ("EmbeddingBag", {"scale_grad_by_freq": True}),
        ("EmbeddingBag", {"dtype": torch.float64}),
        ("EmbeddingBag", {"mode": "max"}),
    ],
)
def test_what_kern_lacks_is_left_to_pytorch(name, options):
    assert_alike(*twins(name, **options), [GRID], on_kern=False)


@pytest.mark.parametrize("options", OPTIONS[:5], ids=str)
def test_only_many_indices_are_worth_kerns_call(options, monkeypatch):
    monkeypatch.undo()
    assert_alike(*twins("Embedding", **options), [GRID], on_kern=False)
    assert_alike(*twins("Embedding", **options), [GRID.repeat(50, 1)])


def test_nested_inputs():
    def nested(values):
        return torch.nested.nested_tensor_from_jagged(values, offsets)

    offsets = torch.tensor([0, 1, 3, 3, 12])
    assert_alike(*twins("EmbeddingBag", padding_idx=1), [nested(INDICES)])
    assert_alike(*twins("EmbeddingBag", mode="sum"), [nested(INDICES), None, nested(INDICES / 2)])
    ours, theirs = twins("Embedding")
    assert_alike(ours, theirs, [nested(INDICES)])
    assert ours(nested(INDICES)).shape == theirs(nested(INDICES)).shape


def test_a_frozen_table_gives_the_sample_weights_their_gradient():
    table = torch.randn(9, 6)
    layers = [
        cls.from_pretrained(table, mode="sum", padding_idx=1) for cls in (EmbeddingBag, nn.EmbeddingBag)
    ]
    assert type(layers[0]) is EmbeddingBag and layers[0].weight.data_ptr() == table.data_ptr()
    assert_alike(*layers, [INDICES, STARTS, torch.randn(12, requires_grad=True)])


def test_no_bags():
    ours, theirs = twins("EmbeddingBag")
    assert ours(INDICES, STARTS[:0]).shape == theirs(INDICES, STARTS[:0]).shape == (0, 6)
    ours(INDICES, STARTS[:0]).sum().backward()
    assert not ours.weight.grad.any()


@both_layers
def test_they_are_built_stored_and_copied_alike(name):
    ours, theirs = getattr(kern.torch, name), getattr(nn, name)
    assert inspect.signature(ours) == inspect.signature(theirs)
    torch.manual_seed(1)
    layer = ours(9, 6, padding_idx=2)
    torch.manual_seed(1)
    assert_close(layer.state_dict(), theirs(9, 6, padding_idx=2).state_dict())
    for other in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        ours(9, 6, 2 if name == "Embedding" else None),
    ):
        other.padding_idx = -7
        other.load_state_dict(layer.state_dict())
        assert_alike(other, layer, [GRID])
    assert ours(9, 6, device="meta")(GRID.to("meta")).shape == layer(GRID).shape


BAD_BAGS = [
    (torch.tensor([[1, 9]]),),
    (torch.tensor([[1, -1]]),),
    (torch.tensor([[0] * 40 + [-1] + [0] * 40], dtype=torch.int32),),
    (GRID.float(),),
    (GRID.tolist(),),
    (GRID[None],),
    (GRID[:, :0],),
    (GRID, STARTS),
    (INDICES,),
    (INDICES, STARTS + 1),
    (INDICES, STARTS * 2),
    (INDICES, STARTS[None]),
    (INDICES, STARTS.float()),
    (INDICES, STARTS, torch.ones(11)),
    (INDICES, STARTS, torch.ones(12, dtype=torch.float64)),
]


@pytest.mark.parametrize(
    ("name", "options", "inputs"),
    [
        *[("Embedding", {}, inputs) for inputs in BAD_BAGS[:5]],
        *[("EmbeddingBag", {"mode": "sum"}, inputs) for inputs in BAD_BAGS],
        ("EmbeddingBag", {"padding_idx": 1}, (INDICES, STARTS * 2)),
        ("EmbeddingBag", {}, (INDICES, STARTS, torch.ones(12))),
        ("EmbeddingBag", {"mode": "median"}, (GRID,)),
        ("EmbeddingBag", {"include_last_offset": True}, (INDICES, STARTS[:0])),
    ],
)
def test_bad_input_gets_the_float_layers_error(name, options, inputs):
    ours, theirs = twins(name, **options)
    with pytest.raises(Exception) as expected:
        theirs(*inputs)
    with pytest.raises(expected.type):
        ours(*inputs)


@pytest.mark.parametrize("padding_idx", [None, 1])
@pytest.mark.parametrize("offsets", [[0, 9, 3, 12], [0, -1, 12], [0, 3, 11]])
def test_offsets_that_pytorch_may_misread_are_refused(offsets, padding_idx):
    with pytest.raises(RuntimeError, match="offset"):
        EmbeddingBag(9, 6, include_last_offset=True, padding_idx=padding_idx)(INDICES, torch.tensor(offsets))


@both_layers
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {"max_norm": 3.0}),
        (torch.optim.SGD, {"sparse": True}),
        (torch.optim.SparseAdam, {"sparse": True}),
        (torch.optim.Adagrad, {"sparse": True, "padding_idx": 1}),
    ],
)
def test_training_with_two_lookups_and_accumulation(name, optimizer, options):
    layers = twins(name, **options)
    for layer in layers:
        stepper = optimizer(layer.parameters(), lr=0.1)
        for step in range(3):
            for batch in (GRID + step) % 9, GRID[:2]:
                (layer(batch) - 0.5 * layer(batch.flip(0)) - 0.3).square().mean().backward()
            stepper.step()
            stepper.zero_grad()
    assert_close(layers[0].weight, layers[1].weight, rtol=1e-4, atol=1e-4)


def train_replicas():
    for name, sparse in (
        ("Embedding", False),
        ("Embedding", True),
        ("EmbeddingBag", False),
        ("EmbeddingBag", True),
    ):
        layers = twins(name, sparse=sparse)
        for layer in layers:
            replicated, optimizer = DistributedDataParallel(layer), torch.optim.SGD(layer.parameters(), 0.1)
            for step in range(3):
                optimizer.zero_grad()
                replicated((GRID[dist.get_rank() :].repeat(70, 1) + step) % 9).square().mean().backward()
                optimizer.step()
        assert_close(layers[0].weight, layers[1].weight)


def test_training_under_ddp(ranks):  # noqa: F811
    ranks.run(2, train_replicas)


@both_layers
def test_other_ways_to_differentiate(name):
    def ways(layer):
        def call(weight):
            return torch.func.functional_call(layer, {"weight": weight}, GRID).square().sum((0, 1))

        weight = layer.weight.detach()
        yield torch.func.grad(lambda w: call(w).sum())(weight)
        yield torch.autograd.functional.jacobian(call, weight, vectorize=True)
        yield torch.autograd.grad(
            torch.utils.checkpoint.checkpoint(call, layer.weight, use_reentrant=False).sum(), layer.weight
        )
        (first,) = torch.autograd.grad(call(layer.weight).sum(), layer.weight, create_graph=True)
        yield first
        if name == "Embedding":  # PyTorch's bags have no second derivative
            yield torch.autograd.grad(first.square().sum(), layer.weight)

    ours, theirs = twins(name, padding_idx=1)
    assert_close(list(ways(ours)), list(ways(theirs)))


def test_a_compiled_bag_runs_kern_in_one_graph_at_any_size():
    ours, theirs = twins("EmbeddingBag", mode="sum", padding_idx=1)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for count, bags in (12, 5), (7, 3):
        inputs = INDICES[:count].clone(), STARTS[:bags].clone(), torch.randn(count, requires_grad=True)
        with kern.profile(max_bytes=1 << 16) as profile, torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(outcome(ours, inputs, compiled), outcome(theirs, inputs))
        assert "kern_embedding_backward" in profile.trace()
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(
        torch.ops.kern.table_layer, (ours.weight, *inputs, "sum", False, 1), test_utils=checks
    )
    arguments = ours.weight.detach(), GRID, None, None, "mean", False, None, torch.ones(3, 6), True, False
    torch.library.opcheck(torch.ops.kern.table_layer_backward, arguments, test_utils=checks)


@pytest.mark.parametrize(("name", "options"), [("Embedding", {}), ("EmbeddingBag", {"sparse": True})])
def test_other_compiled_layers(name, options):
    ours, theirs = twins(name, **options)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(outcome(ours, [GRID], compiled), outcome(theirs, [GRID]))


@both_layers
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_graphs_hold_pytorchs_own_operator(name):
    ours, theirs = (nn.Sequential(layer) for layer in twins(name))
    exported = torch.export.export(ours, (GRID,))
    assert "kern" not in str(exported.graph)
    other = GRID.flip(0)
    for graph in (
        exported.module(),
        torch.jit.script(ours),
        torch.jit.trace(ours, GRID),
        torch.fx.symbolic_trace(ours),
    ):
        assert_close(graph(other), theirs(other))


@both_layers
def test_convert_takes_them(name):
    ours, theirs = (kern.torch.convert(nn.Sequential(layer)) for layer in twins(name, padding_idx=1))
    assert type(ours[0]) is type(theirs[0]) and not isinstance(ours[0], Embedding | EmbeddingBag)
    assert torch.equal(ours(GRID), theirs(GRID))
