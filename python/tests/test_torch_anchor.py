"""Tools that go through a model's parameters, where they meet the anchor in place of fused tables."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from distributed_ranks import ranks  # noqa: F401
from small_tables import ROW_0, as_called, eager_and_compiled, ones, rows
from torch import nn, optim
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, FusedOptimizer, convert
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


def test_a_subclass_may_draw_its_own_tables():
    class Ones(EmbeddingBags):
        def reset_parameters(self):
            nn.init.ones_(self.weights[0])

    assert rows(train(Ones([(2, 1)], optimizer=kern.Optimizer(), learning_rate=0.1))) == [0.9, 1]


def test_a_step_does_not_hide_a_write():
    fused = FusedOptimizer(module := ones())
    train(module).anchor.data.mul_(0.9)
    fused.step()
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("update", AVERAGES.values(), ids=AVERAGES)
def test_a_copy_between_modules_of_equal_steps_is_refused(update, steps):
    target, source = train(ones(), steps), train(ones(), steps)
    with torch.no_grad():
        update(target.anchor, source.anchor)
    target.load_state_dict({}, strict=False)
    for written in target, copy.deepcopy(target):
        with pytest.raises(RuntimeError, match=WRITTEN):
            written(ROW_0)
    target.load_state_dict(source.state_dict())
    assert target(ROW_0) == source(ROW_0)
    with torch.no_grad():
        update(target.anchor, source.anchor)
    with pytest.raises(RuntimeError, match=WRITTEN):
        target(ROW_0)


@pytest.mark.parametrize("has_closure", [False, True])
def test_an_optimizers_step_hides_no_copy(has_closure):
    optimizer = optim.AdamW((module := train(ones())).parameters())
    module.anchor.data.copy_(train(ones()).anchor)
    optimizer.step((lambda: None) if has_closure else None)
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


def join_with_frozen_tables():
    model = nn.parallel.DistributedDataParallel(nn.Sequential(ones().requires_grad_(False), nn.Linear(1, 1)))
    with model.join():
        train(model, 1 + torch.distributed.get_rank())
    assert model.state_dict()["module.0.weights.0"].tolist() == [[1], [1]]


def test_ddp_may_broadcast_the_anchor(ranks):  # noqa: F811
    ranks.run(2, join_with_frozen_tables)


def test_moving_each_parameter_by_hand_is_no_write():
    for parameter in (module := ones()).parameters():
        parameter.data = parameter.data.contiguous()
        parameter.data = parameter.data.bfloat16()
    assert train(module).step == 1


def test_an_average_of_the_tables_themselves():
    average = copy.deepcopy(module := train(ones()))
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


def test_an_optimizer_may_write_the_anchor_of_frozen_tables():
    Decaying((module := ones().requires_grad_(False)).parameters()).step()
    assert module(ROW_0).item() == 1


@pytest.mark.parametrize("measure", [torch.norm, torch.square, torch.flatten])
def test_a_hand_written_step_after_measuring_the_gradient(measure):
    fused = FusedOptimizer(module := ones())
    assert measure(train(module).anchor.grad).item() == 1
    module.anchor.data.add_(module.anchor.grad, alpha=-0.1)
    fused.step()
    assert module(ROW_0).item() == pytest.approx(0.9)


@pytest.mark.parametrize(
    "step",
    [
        lambda p: p.sub_(0.1 * p.grad),
        lambda p: p.data.add_(p.grad.data, alpha=-0.1),
        lambda p: setattr(p, "data", p.data - p.grad / 10),
        lambda p: torch._foreach_add_([p], [p.grad.clone()], alpha=-0.1),
    ],
)
def test_a_hand_written_step_hides_no_copy(step):
    module, other = ones(), train(ones(), 2)
    for _ in range(2):
        torch.no_grad()(step)(train(module).anchor)
    module.anchor.data.copy_(other.anchor.data)
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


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


def test_clipping_the_parameters_is_refused():
    (module := ones()).anchor.data.clamp_(-0.01, 0.01)
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_optimizer_may_move_an_anchor_that_no_lookup_reached(is_frozen):
    optimizer = optim.Adam((module := ones()).train(not is_frozen).parameters(), weight_decay=0.1)
    (module.anchor.sum() * is_frozen).backward()
    optimizer.step()
    assert module(ROW_0).item() == 1


def test_a_line_search_may_move_the_anchor():
    model = nn.Sequential(ones(), nn.Linear(1, 1))
    optimizer = optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (model(ROW_0) - 3).square().sum()).backward()
        return loss

    assert optimizer.step(closure) > closure()


def test_a_compiled_optimizer_may_decay_the_anchor():
    model = nn.Sequential(ones(), nn.Linear(1, 1))
    optimizer, fused = optim.AdamW(model.parameters(), 0.1, weight_decay=0.5), FusedOptimizer(model)
    torch.compiler.reset()
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(3):
        optimizer.zero_grad()
        train(model)
        step()
        fused.step()
    assert train(model)[0].step == 3


def test_threads_may_serve_and_train_at_once():
    module = ones()
    with ThreadPoolExecutor(3) as pool:
        serve = torch.no_grad()(lambda: [module(ROW_0) for _ in range(2000)])
        for job in [pool.submit(train, module, 300), pool.submit(train, module, 300), pool.submit(serve)]:
            job.result()
    assert module.step == 600


def test_another_process_may_step_a_shared_module():
    (module := ones().share_memory()).anchor.detach().numpy()[0] += 1  # as that process's step does
    assert module(ROW_0).item() == 1


def write_on_one_rank():
    module = ShardedEmbeddingBags([(4, 1)], optimizer=kern.Optimizer())
    if torch.distributed.get_rank() == 0:
        nn.init.ones_(module.anchor)
    with pytest.raises(RuntimeError, match=WRITTEN):
        module(ROW_0)


def test_all_ranks_refuse_a_write_on_one(ranks):  # noqa: F811
    ranks.run(2, write_on_one_rank)


# ---- torch.distributed.checkpoint ----


def nested():
    return nn.Sequential(nn.Sequential(ones("adam")), nn.Linear(1, 1))


def wrapped_inside(model):
    model[0] = checkpoint_wrapper(torch.compile(model[0], backend="eager"))
    return model


def resume_through(wrap, make=nested):
    source, loaded = train(make()), make()
    source.zero_grad()
    saved, optimizer_state = get_state_dict(wrap(source), optim.AdamW(source.parameters(), 0.5))
    optimizer = optim.AdamW(loaded.parameters())
    result = set_state_dict(
        wrap(loaded),
        optimizer,
        model_state_dict=saved,
        optim_state_dict=optimizer_state,
        options=StateDictOptions(strict=False),
    )
    assert not result.missing_keys and not result.unexpected_keys
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert_close(train(loaded)(ROW_0), train(source)(ROW_0))


@pytest.mark.parametrize("wrap", [torch.compile, lambda model: torch.compile(wrapped_inside(model))])
def test_a_checkpoint_loads_through_a_wrapper(wrap):
    resume_through(wrap)


def resume_through_ddp():
    def sharded():
        return nn.Sequential(
            ShardedEmbeddingBags([(4, 1)], optimizer=kern.Optimizer("adam")), nn.Linear(1, 1)
        )

    for make in nested, sharded:
        resume_through(lambda model: nn.parallel.DistributedDataParallel(torch.compile(model)), make)


def test_a_checkpoint_loads_through_ddp(ranks):  # noqa: F811
    ranks.run(2, resume_through_ddp)


def test_a_wrapper_leaves_the_keys_of_a_child_named_module():
    source, loaded = (torch.compile(nn.ModuleDict({"module": ones(), "other": ones()})) for _ in range(2))
    train(source.get_submodule("_orig_mod.module"))
    loaded.load_state_dict(source.state_dict())
    assert_close(loaded.state_dict(), source.state_dict())


@pytest.mark.parametrize("dense_has_anchor", [False, True])
def test_two_optimizers_keep_their_own_rates(dense_has_anchor):
    def optimizers(model, rate):
        return [
            optim.AdamW((model if dense_has_anchor else model[1]).parameters(), rate),
            FusedOptimizer(model),
        ]

    source, loaded = nested(), nested()
    old, new = optimizers(source, 0.5), optimizers(loaded, 0.25)
    if dense_has_anchor:
        with pytest.raises(ValueError, match="each optimizer by itself"):
            set_optimizer_state_dict(loaded, new, get_optimizer_state_dict(source, old))
        for before, after in zip(old, new, strict=True):
            set_optimizer_state_dict(loaded, after, get_optimizer_state_dict(source, before))
    else:
        set_optimizer_state_dict(loaded, new, get_optimizer_state_dict(source, old))
    assert [optimizer.param_groups[0]["lr"] for optimizer in new] == [0.5, 0.1]
