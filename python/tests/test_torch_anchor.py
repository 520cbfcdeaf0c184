"""Tools that go through a model's parameters, where they meet the anchor in place of fused tables."""

import copy

import pytest
import torch
from distributed_ranks import ranks  # noqa: F401
from small_tables import ROW_0, as_called, eager_and_compiled, ones, rows
from torch import nn, optim
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.testing import assert_close

import kern
from kern.torch import FusedOptimizer, convert
from kern.torch.distributed import ShardedEmbeddingBags

WRITTEN = "`anchor` of fused tables was written"


def train(model, steps=1):
    for _ in range(steps):
        model(ROW_0).sum().backward()
    return model


def pairs(*models):
    return zip(*(model.parameters() for model in models), strict=True)


AVERAGES = {
    "in_place": lambda mean, new: mean.mul_(0.99).add_(new, alpha=0.01),
    "through_data": lambda mean, new: mean.data.lerp_(new.data, 0.01),
    "assigned": lambda mean, new: setattr(mean, "data", 0.99 * mean + 0.01 * new),
    "foreach": lambda mean, new: torch._foreach_lerp_([mean], [new], 0.01),
    "copied": lambda mean, new: mean.data.copy_(new),
}
USES = {
    "lookup": lambda module: module.eval()(ROW_0),
    "compiled": lambda module: torch.no_grad()(as_called(module.eval(), True))(ROW_0),
    "saved": nn.Module.state_dict,
    "moved": nn.Module.half,
    "converted": convert,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("update", AVERAGES.values(), ids=AVERAGES)
def test_a_moving_average_of_parameters_is_refused(update, use):
    average = copy.deepcopy(module := ones()).requires_grad_(False)
    train(module)
    with torch.no_grad():
        for mean, new in pairs(average, module):
            update(mean, new)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=WRITTEN):
            use(average)
    average.load_state_dict(module.state_dict())
    assert average(ROW_0).item() == pytest.approx(0.9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_restoring_a_copy_of_the_parameters_is_refused(dtype):
    module = train(ones().to(dtype), 130)
    best = [parameter.detach().clone() for parameter in module.parameters()]
    train(module)
    with pytest.raises(RuntimeError, match=WRITTEN):
        torch.func.functional_call(module.eval(), {"anchor": best[0]}, (ROW_0,))
    nn.utils.vector_to_parameters(torch.cat(best), module.parameters())
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


@pytest.mark.parametrize("initialise", [nn.init.zeros_, nn.init.ones_])
def test_initialising_the_parameters_is_refused(initialise):
    for parameter in (module := ones()).parameters():
        initialise(parameter)
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)
    module.reset_parameters()
    assert train(module).step == 1


def test_a_step_does_not_hide_a_write():
    fused = FusedOptimizer(module := ones())
    train(module).anchor.data.mul_(0.9)
    fused.step()
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


def test_averages_that_miss_nothing():
    average = copy.deepcopy(module := train(ones()))
    for _ in range(1000):  # of frozen tables
        average.anchor.data.mul_(0.999).add_(module.anchor.data, alpha=0.001)
    train(module)
    for mean, new in zip(average.weights, module.weights, strict=True):
        mean.lerp_(new.detach(), 0.5)
    assert average(ROW_0).item() == pytest.approx(0.85)


def test_equal_modules_have_equal_parameters():
    loaded, assigned = ones(), ones(device="meta")
    loaded.load_state_dict((module := train(ones(), 3)).state_dict())
    assigned.load_state_dict(copy.deepcopy(module.state_dict()), assign=True)
    for other in loaded, assigned, copy.deepcopy(module):
        assert all(torch.equal(*pair) for pair in pairs(module, other))


class Decaying(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.mul_(0.5)


@pytest.mark.parametrize("make", [Decaying, lambda parameters: optim.AdamW(parameters, 1, weight_decay=0.5)])
def test_an_optimizer_may_decay_the_anchor(make):
    optimizer = make((module := ones()).parameters())
    for _ in range(3):
        train(module)
        optimizer.step()
    assert module(ROW_0).item() == pytest.approx(0.7)


@pytest.mark.parametrize("measure", [torch.norm, torch.square, torch.flatten])
def test_a_hand_written_step_after_measuring_the_gradient(measure):
    fused = FusedOptimizer(module := ones())
    assert measure(train(module).anchor.grad).item() == 1
    module.anchor.data.add_(module.anchor.grad, alpha=-0.1)
    fused.step()
    assert module(ROW_0).item() == pytest.approx(0.9)


@eager_and_compiled
@pytest.mark.parametrize("penalty", [torch.square, torch.abs, torch.norm])
@pytest.mark.parametrize("is_held", [False, True])
def test_a_penalty_on_the_parameters_is_refused(is_held, penalty, is_compiled):
    def loss(weight):
        return module(ROW_0).sum() + weight * sum(penalty(p).sum() for p in module.parameters())

    module = ones()
    fused = FusedOptimizer(module) if is_held else None
    call = as_called(loss, is_compiled)
    with pytest.raises(RuntimeError, match="the loss uses the `anchor`"):
        call(torch.tensor(1e-6)).backward()
    call(torch.tensor(0.0)).backward()  # as in the idiom that marks every parameter as used
    if fused:
        fused.step()
    assert rows(module) == [0.9, 1]


def nested():
    return nn.Sequential(nn.Sequential(ones("adam")), nn.Linear(1, 1))


def wrapped_inside(model):
    model[0] = checkpoint_wrapper(torch.compile(model[0]))
    return model


def load_through(wrap, strict):
    saved = get_model_state_dict(wrap(source := train(nested())))
    loaded = nested()
    result = set_model_state_dict(wrap(loaded), saved, options=StateDictOptions(strict=strict))
    assert not result.missing_keys and not result.unexpected_keys
    assert_close(loaded.state_dict(), source.state_dict())
    return loaded


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("wrap", [torch.compile, wrapped_inside, lambda m: torch.compile(wrapped_inside(m))])
def test_a_distributed_checkpoint_loads_through_a_wrapper(wrap, strict):
    load_through(wrap, strict)


def test_a_model_that_was_wrapped_still_exports():
    model = load_through(torch.compile, strict=True).eval()
    assert_close(torch.export.export(model, (ROW_0,)).module()(ROW_0), model(ROW_0))


def load_through_ddp():
    def wrap(model):
        return nn.parallel.DistributedDataParallel(torch.compile(model, backend="eager"))

    def sharded():
        return nn.Sequential(
            ShardedEmbeddingBags([(4, 1)], optimizer=kern.Optimizer("adam")), nn.Linear(1, 1)
        )

    for strict in False, True:
        load_through(wrap, strict)
    source, loaded = train(sharded()), sharded()
    set_model_state_dict(wrap(loaded), get_model_state_dict(wrap(source)))
    assert_close(loaded(ROW_0), source(ROW_0))
    assert loaded[0].step == 1


def test_a_distributed_checkpoint_loads_through_ddp(ranks):  # noqa: F811
    ranks.run(2, load_through_ddp)
