"""When fused tables step, and what is refused because it would train them wrongly.

Unless a test says otherwise, the rows start as 1, the rate is 0.1, and the batch looks up row 0.
"""

import copy
import gc
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from distributed_ranks import ranks  # noqa: F401
from small_tables import ROW_0, as_called, eager_and_compiled, ones, rows
from torch import nn, optim
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kern
from kern.torch import EmbeddingBags, FusedOptimizer, _batches

# ---- A pass ----


@eager_and_compiled
def test_lookups_in_one_loss_are_one_step(is_compiled):
    module, factor = ones("adam"), torch.ones(1, 1, requires_grad=True)
    call = as_called(module, is_compiled)
    (call(ROW_0, None, factor) - 0.5 * call(ROW_0, None, factor)).sum().backward()
    assert rows(module) == [0.9, 1] and module.step == 1 and factor.grad.item() == 0.5


@eager_and_compiled
@pytest.mark.parametrize("kind", ["sgd", None])
def test_a_pass_after_other_gradients_leaves_the_tables_alone(kind, is_compiled):
    module, factor = ones(kind), torch.ones(1, 1, requires_grad=True)
    call = as_called(module, is_compiled)
    assert torch.autograd.grad(call(ROW_0, None, factor).sum(), factor)[0].item() == 1
    call(ROW_0, None, factor).sum().backward(inputs=[factor])
    assert rows(module) == [1, 1] and all(p.grad is None for p in module.parameters())

    call(ROW_0, None, factor).sum().backward(inputs=list(module.parameters()))
    if kind is None:
        optim.SGD(module.parameters(), 0.1).step()
    assert rows(module) == [0.9, 1]


@eager_and_compiled
@pytest.mark.parametrize("is_held", [False, True])
def test_the_gradient_of_fused_tables_cannot_be_asked_for(is_held, is_compiled):
    module = ones()
    step, call = FusedOptimizer(module).step if is_held else lambda: None, as_called(module, is_compiled)
    with pytest.raises(RuntimeError, match="leave the anchor out"):
        torch.autograd.grad(call(ROW_0).sum(), list(module.parameters()))
    call(ROW_0).sum().backward()
    step()
    assert rows(module) == [0.9, 1]


def test_compiled_sparse_gradients_can_be_asked_for():
    module = ones(None)
    (gradient,) = torch.autograd.grad(as_called(module, True)(ROW_0).sum(), module.weights[0])
    assert gradient.to_dense().tolist() == [[1], [0]] and module.weights[0].grad is None


def test_compiled_sparse_gradients_follow_the_parameters():
    module = EmbeddingBags([(2, 1), (2, 1)]).requires_grad_(False).double().float()
    call, both = as_called(module, True), torch.tensor([[0], [1]])
    module.weights[0] = nn.Parameter(torch.ones(2, 1))
    module.weights[1].requires_grad_(True)
    found = torch.autograd.grad(call(both).sum(), list(module.weights))
    assert [gradient.to_dense().flatten().tolist() for gradient in found] == [[1, 0], [0, 1]]


def test_a_failed_pass_leaves_nothing_behind():
    module, early = ones(), torch.ones(1, requires_grad=True) * 1
    early.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (module(ROW_0) * early).sum().backward()
    assert rows(module) == [1, 1]
    module(ROW_0).sum().backward()
    assert rows(module) == [0.9, 1]


@eager_and_compiled
def test_sample_weights_get_no_gradient_from_rows_that_have_moved(is_compiled):
    call, factor = as_called(ones(), is_compiled), torch.ones(1, 1, requires_grad=True)
    first, second = (call(ROW_0, None, factor).sum() for _ in range(2))
    first.backward()
    with pytest.raises(RuntimeError, match="the tables have stepped since"):
        second.backward()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_non_finite_gradient_changes_nothing(is_held):
    module = ones("adam")
    step = FusedOptimizer(module).step if is_held else lambda: None
    with pytest.raises(kern.OutOfRangeError, match="gradient"):
        (module(ROW_0) * torch.nan).sum().backward()
        step()
    assert rows(module) == [1, 1] and module.step == 0 and not module.variance[0].any()
    module(ROW_0).sum().backward()
    step()
    assert rows(module) == [0.9, 1]


@pytest.mark.parametrize("is_held", [False, True])
def test_passes_on_threads_count_once_each(is_held):
    module = EmbeddingBags([(1, 64)], optimizer=kern.Optimizer(), learning_rate=1)
    nn.init.zeros_(module.weights[0])
    step = FusedOptimizer(module).step if is_held else lambda: None
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: module(ROW_0.expand(256, 4)).sum().backward(), range(90)))
    step()
    assert module.weights[0].unique().tolist() == [-90 * 1024] and module.step == (1 if is_held else 90)


def test_sixteen_bit_tables_take_small_steps():
    module = EmbeddingBags([(1, 256)], optimizer=kern.Optimizer(), learning_rate=0.001, dtype=torch.bfloat16)
    nn.init.ones_(module.weights[0])
    for _ in range(300):
        module(ROW_0).sum().backward()
    assert module.weights[0].float().mean().item() == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("is_during_kernel", [False, True])
def test_an_interrupt_finds_the_rows_and_the_step_alike(is_during_kernel, is_held):
    def interrupt(frame, *_):
        """A signal that arrives during the kernel is handled by the first Python code that follows."""
        if table[0, 0] != 1 if is_during_kernel else frame.f_code.co_name == "bound_update":
            raise KeyboardInterrupt  # which also ends the tracing
        return interrupt

    module = ones()
    table = module.weights[0].detach().numpy()
    step = FusedOptimizer(module).step if is_held else lambda: None
    with pytest.raises(KeyboardInterrupt):
        sys.settrace(interrupt)
        module(ROW_0).sum().backward()
        step()
    step()  # which must not apply the same gradient again
    assert (module.step, rows(module)) == ((1, [0.9, 1]) if is_during_kernel else (0, [1, 1]))


# ---- Under a FusedOptimizer ----


def test_accumulation():
    fused = FusedOptimizer(module := ones("adam"))
    for _ in range(8):
        (module(ROW_0).sum() / 8).backward()
    assert rows(module) == [1, 1]
    fused.step()
    fused.step()
    assert rows(module) == [0.9, 1] and module.step == 1


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("by_model", [False, True])
def test_zero_grad_drops_the_gradient(by_model, set_to_none):
    fused = FusedOptimizer(module := ones())
    module(ROW_0).sum().backward()
    (module if by_model else fused).zero_grad(set_to_none)
    fused.step()
    assert rows(module) == [1, 1] and module.step == 0


def test_tables_step_by_themselves_once_their_optimizer_is_gone():
    fused = FusedOptimizer(module := ones())
    duplicate = copy.deepcopy(module)
    del fused
    gc.collect()
    for each in module, duplicate:
        each(ROW_0).sum().backward()
        assert rows(each) == [0.9, 1]


def test_a_forgotten_step_is_reported():
    fused = FusedOptimizer(module := ones())
    with pytest.warns(RuntimeWarning, match="100 backward passes and no step"):
        for _ in range(100):
            module(ROW_0).sum().backward()
    fused.step()
    with warnings.catch_warnings(action="error"):
        for _ in range(100):
            module(ROW_0).sum().backward()

    dense = optim.Adam(module.parameters())
    with pytest.warns(RuntimeWarning, match="zeroed with another optimizer's"):
        dense.step()
        dense.zero_grad()
        module(ROW_0).sum().backward()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("kind", ["sgd", "lbfgs"])
def test_a_backward_in_the_closure_of_another_optimizer(kind, by_name):
    def closure():
        dense.zero_grad()
        loss = module(ROW_0).sum() + other.square().sum()
        loss.backward()
        return loss.detach()  # or PyTorch 2.8's LBFGS warns

    fused, other = FusedOptimizer(module := ones()), nn.Parameter(torch.ones(1))
    both = [module.anchor, other]
    dense = optim.LBFGS(both) if kind == "lbfgs" else optim.SGD(both, 1, 0.9, nesterov=True, foreach=True)
    dense.step(closure=closure) if by_name else dense.step(closure)
    dense.zero_grad()
    fused.step()
    assert rows(module) == [0.9, 1]


def test_a_reused_gradient_buffer():
    fused, buffer = FusedOptimizer(module := ones()), torch.empty(1, 1)
    for value in 1, 2:
        module(ROW_0).backward(buffer.fill_(value))
    fused.step()
    assert rows(module) == [0.7, 1]
    module(ROW_0).backward(buffer)
    buffer.zero_()
    with pytest.raises(RuntimeError, match="overwritten"):
        fused.step()


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_batches_of_every_form_add_up(pooling, is_fused):
    tables, options = [(5, 2), (5, 3), (5, 2)], {"feature_tables": [1, 0, 1], "pooling": pooling}
    module = EmbeddingBags(
        tables, optimizer=kern.Optimizer() if is_fused else None, learning_rate=1, **options
    )
    optimizer = FusedOptimizer(module) if is_fused else optim.SGD(module.parameters(), 1)
    expected = [table.detach().clone() for table in module.weights]
    originals = copy.deepcopy(expected)
    indices, nothing = torch.randint(5, (6, 2)), torch.zeros(1, dtype=torch.int32)
    for batch in [
        (indices, None, None),
        (indices.flatten()[:4].int(), torch.tensor([0, 1, 1, 4], dtype=torch.int32), torch.rand(4)),
        (nothing[:0], nothing, None),
    ]:
        result = module(*batch)
        result.backward(gradient := torch.rand_like(result))
        bags = kern.Bags(*batch[:2], sample_weights=batch[2], **options)
        kern.embedding_update(expected, bags, gradient, 1)
    optimizer.step()
    assert_close(list(module.weights), expected)
    assert not torch.equal(expected[0], originals[0]) or not torch.equal(expected[1], originals[1])


def test_loss_scaling():
    fused, scaler = FusedOptimizer(module := ones()), torch.GradScaler("cpu")
    for factor, expected in (1, 0.9), (1e36, 0.9), (1, 0.8):
        scaler.scale(module(ROW_0).sum() * factor).backward()
        scaler.step(fused)
        scaler.update()
        assert rows(module) == [expected, 1]
    assert scaler.get_scale() == 2**15 and module.step == 2


def test_a_scaler_ignores_the_gradient_of_an_empty_bag():
    fused, scaler = FusedOptimizer(module := ones()), torch.GradScaler("cpu")
    offsets = torch.tensor([0, 1, 1])
    lengths = offsets.diff()[:, None]
    means = torch.where(lengths > 0, module(ROW_0[0], offsets) / lengths, 0)  # whose gradient has 0 / 0
    scaler.scale(means.sum()).backward()
    scaler.step(fused)
    assert rows(module) == [0.9, 1]


@pytest.mark.parametrize("bad", [torch.nan, 1e30])
@pytest.mark.parametrize("culprit", range(3))
def test_a_bad_gradient_of_one_module_changes_none(culprit, bad):
    fused = FusedOptimizer(modules := nn.ModuleList(ones("adam") for _ in range(3)))
    sum(module(ROW_0) * (bad if m == culprit else 1) for m, module in enumerate(modules)).backward()
    with pytest.raises(kern.OutOfRangeError, match="gradient"):
        fused.step()
    fused.step()
    assert all(rows(module) == [1, 1] for module in modules)


def test_max_gradient_clamps_the_unscaled_gradient():
    fused, scaler = FusedOptimizer(module := ones(kern.Optimizer(max_gradient=2))), torch.GradScaler("cpu")
    scaler.scale(module(torch.tensor([[0], [1]])).flatten() @ torch.tensor([1.0, 5])).backward()
    scaler.unscale_(fused)
    assert fused.clip_grad_norm_(10).item() == pytest.approx(5**0.5)
    scaler.step(fused)
    assert rows(module) == [0.9, 0.8]


def test_a_fused_dense_optimizer_may_share_the_anchor():
    fused, scaler = FusedOptimizer(module := ones()), torch.GradScaler("cpu")
    dense = optim.Adam(module.parameters(), fused=True)
    scaler.scale(module(ROW_0).sum()).backward()
    for optimizer in dense, fused:
        scaler.step(optimizer)
        optimizer.zero_grad()
    assert rows(module) == [0.9, 1]


@pytest.mark.parametrize("is_held", [False, True])
def test_a_dense_optimizer_has_state_for_the_anchor(is_held):
    """torch.distributed.checkpoint expects a checkpoint to have state for every parameter."""
    module = ones()
    step, dense = FusedOptimizer(module).step if is_held else lambda: None, optim.Adam(module.parameters())
    for _ in range(3):
        dense.zero_grad()
        module(ROW_0).sum().backward()
        dense.step()
        assert module.anchor.grad is not None
        step()
    assert rows(module) == [0.7, 1] and "exp_avg" in dense.state_dict()["state"][0]


def test_a_scaled_gradient_is_never_applied():
    module, scaler = ones(), torch.GradScaler("cpu")
    with pytest.raises(RuntimeError, match=r"make a kern\.torch\.FusedOptimizer"):
        scaler.scale(module(ROW_0).sum()).backward()
    fused = FusedOptimizer(module)
    scaler.scale(module(ROW_0).sum()).backward()
    with pytest.raises(RuntimeError, match="still scaled"):
        fused.step()
    assert rows(module) == [1, 1]
    module(ROW_0).sum().backward()  # the scaler lives on, but has no part in this loss
    fused.step()
    assert rows(module) == [0.9, 1]


def test_scaling_is_noticed_by_any_route():
    class OwnScaler(torch.GradScaler):
        def scale(self, outputs):
            return [loss * 8 for loss in outputs]

    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    module = ones()
    for kind in torch.GradScaler, ShardedGradScaler, OwnScaler:
        with pytest.raises(RuntimeError, match="scaled by a GradScaler"):
            torch.autograd.backward(list(kind("cpu").scale(iter([module(ROW_0).sum()]))))


@pytest.mark.parametrize("foreach", [None, True])
@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), (torch.inf, 12)])
def test_clipping_by_the_global_norm(order, norm, foreach):
    model = nn.ModuleList([module := ones(), dense := nn.ParameterList([torch.ones(())])])
    fused = FusedOptimizer(model)
    (module(torch.tensor([[0], [1], [0]])).flatten() @ torch.tensor([5.0, 4, -2]) + 12 * dense[0]).backward()
    assert module.anchor.grad.data.norm().item() == pytest.approx(5)
    assert nn.utils.clip_grad_norm_(model.parameters(), norm / 2, order, foreach=foreach) == pytest.approx(
        norm
    )
    assert fused.clip_grad_norm_(norm / 4, model.parameters(), order) == pytest.approx(norm / 2)
    module.anchor.grad /= 0.25
    fused.step()
    assert rows(module) == [0.7, 0.6] and dense[0].grad.item() == pytest.approx(3)


class ClippingAdam(optim.Adam):
    def step(self, closure=None):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1)
        return super().step(closure)


class HandWritten(optim.Optimizer):
    """It expects every gradient to be there, and does its arithmetic in place."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= parameter.grad.add_(parameter, alpha=0.1).mul_(0.01)


@pytest.mark.parametrize(
    "place", ["subclass", "pre_hook", "post_hook", "after_zeroing", "after_hand_written"]
)
def test_clipping_reaches_the_tables_around_a_dense_step(place):
    def clip(*_):
        nn.utils.clip_grad_norm_(module.parameters(), 1)

    fused = FusedOptimizer(module := ones())
    optim.Adam(module.parameters())  # after which the hooks of a subclass run twice
    dense = {"subclass": ClippingAdam, "after_hand_written": HandWritten}.get(place, optim.Adam)(
        module.parameters()
    )
    if place.endswith("hook"):
        getattr(dense, f"register_step_{place}")(clip)
    for _ in range(3):
        (100 * module(ROW_0)).sum().backward()
        dense.step()
        dense.zero_grad()
        if place.startswith("after"):
            clip()
        fused.step()
    assert rows(module) == [0.7, 1]


def test_the_norm_of_flattened_gradients_counts_the_tables():
    fused = FusedOptimizer(module := ones())
    (3 * module(ROW_0)).sum().backward()
    assert torch.cat([p.grad.flatten() for p in module.parameters()]).norm() == 3
    with torch.inference_mode():
        fused.clip_grad_norm_(1)
        fused.step()
    assert rows(module) == [0.9, 1]


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_clipping_is_refused_once_the_tables_have_stepped(clip):
    unbounded, bounded = ones(), ones(kern.Optimizer(max_gradient=1))
    (100 * (unbounded(ROW_0) + bounded(ROW_0))).sum().backward()
    with pytest.raises(RuntimeError, match="before their gradient could be clipped"):
        clip(unbounded.parameters(), 1)
    clip(bounded.parameters(), 1)
    assert rows(bounded) == [0.9, 1]


def test_clipping_by_value_is_refused():
    fused = FusedOptimizer(module := ones())
    module(ROW_0).sum().backward()
    with pytest.raises(NotImplementedError, match="max_gradient"):
        nn.utils.clip_grad_value_(fused.param_groups[0]["params"], 0.5)


def test_other_changes_to_the_anchors_gradient_are_refused():
    fused = FusedOptimizer(module := ones())
    module(ROW_0).sum().backward()
    gradient = module.anchor.grad
    for change in gradient.fill_, gradient.add_, gradient.data.copy_, partial(gradient.__setitem__, 0):
        with pytest.raises(NotImplementedError, match="can only be multiplied"):
            change(torch.tensor(0.0))
    module.anchor.grad = gradient / 4
    with pytest.raises(RuntimeError, match="in place"):
        fused.step()
    assert rows(module) == [1, 1]


def test_a_step_within_a_pass_is_refused():
    fused = FusedOptimizer(module := ones())
    module.anchor.register_post_accumulate_grad_hook(lambda _: fused.step())
    with pytest.raises(RuntimeError, match="within a backward pass"):
        module(ROW_0).sum().backward()


def test_other_parameters_are_refused():
    with pytest.raises(ValueError, match="another optimizer"):
        FusedOptimizer(ones()).add_param_group({"params": nn.Linear(1, 1).parameters()})


def test_the_usual_step_sums_no_rows(monkeypatch):
    monkeypatch.setattr(_batches, "embedding_backward", None)
    fused, scaler = FusedOptimizer(module := ones()), torch.GradScaler("cpu")
    dense = optim.Adafactor(module.parameters())  # which measures its gradients
    scaler.scale(module(ROW_0).sum()).backward()
    scaler.step(dense)
    scaler.step(fused)
    assert rows(module) == [0.9, 1]


# ---- Checkpoints ----


@pytest.mark.parametrize("last_rate", [0, 1e-7])
def test_fine_tuning_after_a_schedule_has_ended(last_rate):
    fused = FusedOptimizer(trained := ones())
    trained.learning_rate = last_rate
    module = ones()
    module.load_state_dict(trained.state_dict())
    with pytest.raises(RuntimeError, match="whose schedule had ended"):
        module(ROW_0).sum().backward()
    module.learning_rate = 0.1
    module(ROW_0).sum().backward()
    assert rows(module) == [0.9, 1]

    for order in 1, -1:
        resumed = FusedOptimizer(module := ones())
        for new, old in [(module, trained), (resumed, fused)][::order]:
            new.load_state_dict(old.state_dict())
        module(ROW_0).sum().backward()
        resumed.step()
        assert module.step == 1 and module.learning_rate == last_rate


def test_tables_that_do_not_fit_leave_the_optimizer_as_it_was():
    module = ones("adam")
    module(ROW_0).sum().backward()
    with pytest.raises(RuntimeError, match="must have the shape"):
        module.load_state_dict({"weights.0": torch.zeros(3, 1)})
    assert module.step == 1 and module.momentum[0].any()


def test_tables_alone_load_and_start_the_optimizer_afresh():
    module = ones("adam")
    module(ROW_0).sum().mul(-7).backward()
    module.load_state_dict(ones(None).state_dict())
    module(ROW_0).sum().backward()
    assert rows(module) == [0.9, 1] and module.step == 1


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_the_state_is_zeros_after_to_empty(device, monkeypatch):
    module = ones("adam", device=device)
    monkeypatch.setattr(torch, "empty_like", lambda t, device: torch.full(t.shape, torch.nan, device=device))
    nn.Sequential(module).to_empty(device="cpu")
    module.weights[0].fill_(1)
    module(ROW_0).sum().backward()
    assert rows(module) == [0.9, 1]


# ---- What would not be honoured ----


def test_one_table_cannot_be_frozen():
    module = ones()
    for each in module, copy.deepcopy(module), copy.deepcopy(module).half():
        with pytest.raises(RuntimeError, match="frozen and thawed together"):
            each.weights[0].requires_grad_(False)
        with pytest.raises(RuntimeError, match="frozen and thawed together"):
            each.weights[0].requires_grad = False


def test_a_fused_table_serves_as_a_tensor(tmp_path):
    table = (module := ones()).weights[0]
    layer = nn.Embedding.from_pretrained(table, freeze=False)
    assert_close(table, nn.Parameter(torch.ones(2, 1)))
    assert layer.weight.requires_grad and table.clone().requires_grad_().requires_grad
    torch.save([table, table.detach(), module.state_dict()], tmp_path / "saved")
    assert type(torch.load(tmp_path / "saved")[0]) is torch.Tensor
    table.data = torch.full((2, 1), 3.0)
    assert as_called(module.eval(), True)(ROW_0).item() == 3


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h, table):
        return h * table.sum()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient, gradient.expand(2, 1)


USES_OF_A_TABLE = {
    "head": lambda table, h: nn.functional.linear(h, table),
    "transposed": lambda table, h: h @ table.T,
    "by_name": lambda table, h: nn.functional.linear(h, weight=table),
    "penalty": lambda table, h: h + table.square().sum(),
    "rows": lambda table, h: h + table[1:].float(),
    "listed": lambda table, h: torch.cat([table, h]),
    "custom_function": lambda table, h: Product.apply(h, table),
    "added_in_place": lambda table, h: h.clone().add_(table[0]),
}


@pytest.mark.parametrize("use", USES_OF_A_TABLE.values(), ids=USES_OF_A_TABLE)
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_loss_that_uses_a_table_itself_is_refused(backend, use):
    def loss():
        return use(module.weights[0], module(ROW_0)).sum()

    module = ones()
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="only lookups train a fused table"):
        (torch.compile(loss, backend=backend) if backend else loss)().backward()
    assert rows(module) == [1, 1]


@pytest.mark.parametrize("use", USES_OF_A_TABLE.values(), ids=USES_OF_A_TABLE)
def test_a_table_may_be_used_as_a_constant(use):
    module, h = ones(), torch.ones(1, 1, requires_grad=True)
    (expected,) = torch.autograd.grad(use(torch.ones(2, 1), h).sum(), h)
    assert torch.autograd.grad(use(module.weights[0], h).sum(), h)[0] == expected
    use(module.weights[0].detach(), h).sum().backward()
    use(module.requires_grad_(False).weights[0], h).sum().backward()
    assert h.grad == 2 * expected


def test_a_table_stays_where_its_module_reads_it():
    table, h = (module := ones()).weights[0], torch.ones(1, 1, requires_grad=True)
    for change in partial(table.set_, torch.zeros(2, 1)), partial(table.resize_, 3, 1), table.t_:
        with pytest.raises(RuntimeError, match="part a fused table from its module"):
            change()
    with pytest.raises(RuntimeError, match="Cannot swap"):
        torch.utils.swap_tensors(table, torch.zeros(2, 1))
    assert table.detach().t_().shape == (1, 2)
    loss = (h * table.detach()).sum()
    module(ROW_0).sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_table_in_a_reentrant_checkpoint_is_refused():
    module = ones()
    loss = checkpoint(nn.functional.linear, module(ROW_0), module.weights[0], use_reentrant=True).sum()
    with pytest.raises(RuntimeError, match="only lookups train a fused table"):
        loss.backward()


class Retrieval(nn.Module):
    def __init__(self, is_detached):
        super().__init__()
        self.bags, self.is_detached = ones(), is_detached

    def forward(self, indices):
        table = self.bags.weights[0]
        return nn.functional.linear(self.bags(indices), table.detach() if self.is_detached else table)


def test_a_graph_may_read_a_table():
    model = Retrieval(is_detached=False).eval()
    graphs = (
        as_called(model, True),
        torch.export.export(model, (ROW_0,)).module(),
        torch.jit.trace(model, ROW_0),
    )
    assert [graph(ROW_0).tolist() for graph in graphs] == [[[1, 1]]] * 3
    model = Retrieval(is_detached=True)
    as_called(model, True)(ROW_0).sum().backward()
    assert rows(model.bags) == [0.8, 1]


def test_a_table_that_is_given_to_a_graph():
    table, h = (module := ones()).weights[0], torch.ones(1, 1, requires_grad=True)
    layer = nn.Embedding.from_pretrained(table, freeze=False)
    as_called(layer, True)(ROW_0).sum().backward()
    as_called(lambda h, table: h @ table.T, True)(h, table.detach()).sum().backward()
    assert layer.weight.grad.tolist() == [[1], [0]] and h.grad.item() == 2
    with pytest.raises(RuntimeError, match="only lookups train a fused table"):
        torch.compile(lambda h, table: h @ table.T, backend="aot_eager")(h, table).sum().backward()
    assert rows(module) == [1, 1]


def test_a_table_is_read_and_written_with_gradients_enabled():
    table = (module := ones()).weights[0]
    table[0] = 2
    table[1].add_(2)
    table *= torch.full((2, 1), 2.0, requires_grad=True)
    torch.add(table, 1, out=table)
    assert table.cpu().numpy().tolist() == [[5], [7]] and table.grad_fn is None
    assert module(ROW_0).item() == 5


@eager_and_compiled
@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_freezing_between_the_forward_and_the_backward(earlier_steps, is_compiled):
    call = as_called(module := ones(), is_compiled)
    for _ in range(earlier_steps):
        call(ROW_0).sum().backward()
    loss = call(ROW_0).sum()
    module.requires_grad_(False)
    loss.backward()
    assert module.step == earlier_steps


@pytest.mark.parametrize("kind", ["sgd", None])
def test_an_exported_module_refuses_a_backward(kind):
    model = nn.Sequential(module := ones(kind), nn.Linear(1, 1))
    exported = torch.export.export(model, (ROW_0,)).module()
    assert_close(as_called(exported, True)(ROW_0), model(ROW_0))
    with pytest.raises(NotImplementedError, match="has no backward"):
        exported(ROW_0).sum().backward()
    module.requires_grad_(False)
    torch.export.export(model, (ROW_0,)).module()(ROW_0).sum().backward()
    assert model[1].weight.grad is not None


def test_tying_is_refused():
    with pytest.raises(ValueError, match="to tie weights"):
        nn.Linear(1, 2).weight = ones().weights[0]


def test_averaging_is_refused():
    with pytest.raises(ValueError, match="AveragedModel cannot average fused tables"):
        AveragedModel(nn.Sequential(ones()), use_buffers=True)
    averaged = AveragedModel(module := ones(None))
    for value in 1, 3:
        nn.init.constant_(module.weights[0], value)
        averaged.update_parameters(module)
    assert rows(averaged.module) == [2, 2]


def test_a_replaced_anchor_is_refused():
    with pytest.raises(RuntimeError, match="`anchor` is replaced"):
        torch.func.functional_call(ones(), {"anchor": torch.zeros(1, requires_grad=True)}, (ROW_0,))


def train_replicas(is_compiled):
    own_row = torch.tensor([[torch.distributed.get_rank()]])
    with pytest.raises(ValueError, match="use ShardedEmbeddingBags"):
        nn.parallel.DistributedDataParallel(as_called(ones(), is_compiled))(own_row)

    wrapped = nn.parallel.DistributedDataParallel(as_called(module := ones(None), is_compiled))
    for _ in range(2):
        module.zero_grad()
        wrapped(own_row).sum().backward()
        gradient = module.weights[0].grad
        assert gradient.is_sparse and gradient.to_dense().flatten().tolist() == [0.5, 0.5]


@eager_and_compiled
def test_replicas(ranks, is_compiled):  # noqa: F811
    ranks.run(2, train_replicas, is_compiled)


def average_by_hand():
    fused = FusedOptimizer(module := ones())
    module(ROW_0).sum().backward()
    with pytest.raises(NotImplementedError, match="all_reduce"):
        torch.distributed.all_reduce(fused.param_groups[0]["params"][0].grad)


def test_replicas_that_are_averaged_by_hand_are_refused(ranks):  # noqa: F811
    ranks.run(2, average_by_hand)


def train_fully_sharded():
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    with pytest.raises(RuntimeError, match="FSDP"):
        fully_shard(nn.Sequential(ones(), nn.Linear(1, 2)), mesh=mesh)(ROW_0)


def test_fsdp_is_refused(ranks):  # noqa: F811
    ranks.run(2, train_fully_sharded)


# ---- Memory ----


def test_sparse_gradients_take_room_by_their_own_widths():
    module, count = EmbeddingBags([(100_000, 4), (100, 512)]), 20_000
    indices = torch.cat([torch.randperm(100_000)[:count], torch.randint(100, (count,))]).view(200, -1)
    result, sizes, backward = module(indices), [], _batches.embedding_backward

    def measured(*args):
        sizes.append((found := backward(*args)).values.nbytes)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_batches, "embedding_backward", measured)
        result.sum().backward()
    needed = [count * 4 * 4, 100 * 512 * 4]
    assert sorted(sizes) == sorted(needed)
    assert [t.grad.values().untyped_storage().nbytes() for t in module.weights] == needed


def test_a_schedule_may_end_a_rounding_error_below_zero():
    fused = FusedOptimizer(module := ones())
    fused.param_groups[0]["lr"] = -2.2e-19  # as LinearLR's does
    module(ROW_0).sum().backward()
    fused.step()
    assert rows(module) == [1, 1]
