"""Fused tables in eval(): a backward leaves them alone, and training the other layers on it is refused."""

import copy
import pickle

import pytest
import torch
from small_tables import ROW_0, as_called, eager_and_compiled, ones, rows
from torch import nn, optim

from kern.torch import FusedOptimizer

REFUSAL = r"looked up in eval\(\)"


def tables_and_layer():
    model = nn.Sequential(ones(), nn.Linear(1, 1))
    nn.init.ones_(model[1].weight)
    return model


def stepping_by_hand(model):
    class ByHand:
        zero_grad = model.zero_grad

        @torch.no_grad()
        def step(self):
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad

    return ByHand()


OPTIMIZERS = {
    "fused": FusedOptimizer,
    "with_the_anchor": lambda model: optim.SGD(model.parameters()),
    "without_the_anchor": lambda model: optim.SGD(model[1].parameters()),
    "by_hand": stepping_by_hand,
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


@eager_and_compiled
@each_optimizer
@pytest.mark.parametrize("then", ["step", "train", "accumulate"])
def test_training_in_eval_is_refused(then, make, is_compiled):
    optimizer = make(model := tables_and_layer())
    call = as_called(model, is_compiled)
    model.eval()
    call(ROW_0).sum().backward()
    assert rows(model[0]) == [1, 1]
    if then != "step":
        model.train()
    if then == "accumulate":
        call(ROW_0).sum().backward()
    with pytest.raises(RuntimeError, match=REFUSAL):
        optimizer.step()
    assert model[1].weight.item() == 1


@pytest.mark.parametrize("name", ["fused", "with_the_anchor", "without_the_anchor"])
def test_a_closure_that_trains_in_eval_is_refused(name):
    optimizer = OPTIMIZERS[name](model := tables_and_layer().eval())
    with pytest.raises(RuntimeError, match=REFUSAL):
        optimizer.step(lambda: model(ROW_0).sum().backward())


@each_optimizer
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_model_in_eval_may_teach_but_not_train(duplicate, make):
    teacher = duplicate((student := tables_and_layer()).eval())
    (student.train()(ROW_0) - teacher(ROW_0)).sum().backward()
    optim.SGD(student.parameters()).step()
    with pytest.raises(RuntimeError, match=REFUSAL):
        make(teacher).step()


def test_squaring_the_gradient_in_eval_is_refused():
    (model := tables_and_layer().eval())(ROW_0).sum().backward()
    with pytest.raises(RuntimeError, match=REFUSAL):
        [parameter.grad**2 for parameter in model.parameters()]


class KeepsTablesFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def test_tables_that_a_model_freezes_as_it_starts_to_train():
    model = nn.Sequential(KeepsTablesFrozen(*tables_and_layer())).train()
    model(ROW_0).sum().backward()
    optim.SGD(model.parameters()).step()
    assert rows(model[0][0]) == [1, 1]


def test_a_backbone_with_nothing_else_to_train_is_frozen_by_eval():
    (backbone := tables_and_layer())[1].requires_grad_(False)
    assert not backbone.eval()(ROW_0).requires_grad


def test_eval_within_a_compiled_function():
    model = tables_and_layer()
    assert as_called(lambda: model.eval()(ROW_0), True)() == model(ROW_0)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_an_optimizer_without_the_anchor_drops_the_evaluation(set_to_none):
    dense, fused = optim.SGD((model := tables_and_layer())[1].parameters()), FusedOptimizer(model)
    model.eval()(ROW_0).sum().backward()
    dense.zero_grad(set_to_none)
    model.train()(ROW_0).sum().backward()
    dense.step()
    fused.step()
    assert rows(model[0]) == [0.9, 1]


@eager_and_compiled
@pytest.mark.parametrize("eval_comes_first", [False, True])
def test_a_loss_with_lookups_in_both_modes_is_refused(eval_comes_first, is_compiled):
    call = as_called(model := tables_and_layer(), is_compiled)
    results = []
    for mode in not eval_comes_first, eval_comes_first:
        model.train(mode)
        results.append(call(ROW_0))
    with pytest.raises(RuntimeError, match=REFUSAL):
        sum(results).sum().backward()
    assert rows(model[0]) == [1, 1]


@eager_and_compiled
@each_optimizer
@pytest.mark.parametrize("has_backward", [False, True])
def test_training_goes_on_after_an_evaluation(has_backward, make, is_compiled):
    optimizer = make(model := tables_and_layer())
    call = as_called(model, is_compiled)
    model.eval()
    loss = call(ROW_0).sum()
    if has_backward:  # as for saliency, or an adversarial example
        loss.backward()
        optimizer.zero_grad()
    model.train()
    call(ROW_0).sum().backward()
    optimizer.step()
    assert rows(model[0]) == [0.9, 1]


@eager_and_compiled
def test_a_backward_may_pass_through_a_teacher(is_compiled):
    student, teacher = tables_and_layer(), tables_and_layer().eval()
    optimizer = optim.SGD(student.parameters())
    (student(ROW_0) - as_called(teacher, is_compiled)(ROW_0)).sum().backward()
    optimizer.step()
    assert rows(student[0]) == [0.9, 1] and rows(teacher[0]) == [1, 1]


@eager_and_compiled
@pytest.mark.parametrize("freeze", [nn.Module.eval, lambda tables: tables.requires_grad_(False)])
def test_a_model_with_frozen_tables_trains_in_eval(freeze, is_compiled):
    optimizer = optim.SGD((model := tables_and_layer().eval()).parameters(), 0.5)
    freeze(model[0])
    as_called(model, is_compiled)(ROW_0).sum().backward()
    optimizer.step()
    assert rows(model[0]) == [1, 1] and model[1].weight.item() == 0.5
