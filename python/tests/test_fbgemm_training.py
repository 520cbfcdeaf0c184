"""The safe defaults of kern.fbgemm's training tables. tests/torchrec compares their results with FBGEMM's."""

import copy
import io
import pickle
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kern
from kern.fbgemm._training import SplitTableBatchedEmbeddingBagsCodegen as Fused
from kern.fbgemm._training_dense import DenseTableBatchedEmbeddingBagsCodegen as Dense
from kern.fbgemm._types import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
    TBEStatsReporterConfig,
    WeightDecayMode,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROW_0 = torch.tensor([0]), torch.tensor([0, 1])
SHAPES, BY_RANK = [(5, 4), (6, 8)], [[1, 2], [0, 1]]
EVEN = torch.tensor([0, 1, 1, 5, 0]), torch.tensor([0, 2, 3, 3, 5])  # also has as many bags as BY_RANK


def fused(shapes=((3, 4),), optimizer=EmbOptimType.EXACT_SGD, **options):
    """Tables of ones, at a rate of 0.1."""
    specs = [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in shapes]
    module = Fused(specs, optimizer=optimizer, **{"learning_rate": 0.1, **options})
    for table in module.split_embedding_weights():
        table.fill_(1)
    return module


def adam(shapes=((3, 4),), **options):
    return fused(shapes, EmbOptimType.ADAM, **options)


def first_column(module):
    return pytest.approx(module.split_embedding_weights()[0][:, 0].tolist(), abs=1e-6)


def assert_same(a, b):
    assert_close(dict(a.state_dict()), dict(b.state_dict()))


# ---- When the tables step ----


def test_lookups_of_one_loss_step_once():
    module = adam()
    (module(*ROW_0) - 0.5 * module(*ROW_0)).sum().backward()
    assert first_column(module) == [0.9, 1, 1] and module.iter == 1


def test_variable_and_even_batches_step_once():
    module, dense = fused(SHAPES, EmbOptimType.EXACT_ADAGRAD, eps=1.0), Dense(SHAPES, use_cpu=True)
    nn.init.ones_(dense.weights)
    for each in module, dense:
        torch.manual_seed(0)
        outputs = (
            each(*EVEN, None, None, BY_RANK),
            each(*EVEN, torch.rand(5)),
            each(*EVEN, None, None, [[3], [1]]),
        )
        sum((output * torch.randn_like(output)).sum() for output in outputs).backward()
    gradient = dense.weights.grad
    assert_close(module.weights_host.data, 1 - 0.1 * gradient / (gradient.abs() + 1))


def test_the_step_does_not_wait_for_the_rest_of_the_pass():
    module, seen = fused(), []
    earlier = torch.ones(1, requires_grad=True) * 2
    earlier.register_hook(lambda _: seen.append(first_column(module)))
    (module(*ROW_0) + earlier).sum().backward()
    assert seen[0] == [0.9, 1, 1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_lookups_see_the_rows_as_they_were(reentrant):
    module, x = adam(), torch.ones(1, requires_grad=True)
    inner = [checkpoint(lambda x: module(*ROW_0) * x, x, use_reentrant=reentrant) for _ in range(2)]
    (sum(inner) - 0.5 * module(*ROW_0)).sum().backward()
    assert first_column(module) == [0.9, 1, 1] and module.iter == 1 and x.grad == 8


def test_passes_that_are_not_after_the_tables_leave_them():
    module, weights = adam(), torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(module(*ROW_0, weights).sum(), weights)[0] == 4
    module(*ROW_0, weights).sum().backward(inputs=[weights])
    module.requires_grad_(False)(*ROW_0, weights).sum().backward()
    assert first_column(module) == [1, 1, 1] and module.iter == 0 and weights.grad == 8


def test_freezing_the_flat_tables_stops_their_steps():
    module, weights = fused(), torch.ones(1, requires_grad=True)
    module.weights_host.requires_grad_(False)
    module(*ROW_0, weights).sum().backward()
    assert first_column(module) == [1, 1, 1] and weights.grad == 4


def test_a_pass_that_is_after_the_flat_tables_trains_them():
    module, other = fused(), fused()
    (module(*ROW_0) + other(*ROW_0)).sum().backward(inputs=[module.weights_host])
    assert first_column(module) == [0.9, 1, 1] and first_column(other) == [1, 1, 1]
    twin = copy.deepcopy(module)
    torch.autograd.backward(twin(*ROW_0).sum(), inputs=twin.weights_host)
    twin(*ROW_0).sum().backward(inputs=list(twin.parameters()))
    assert first_column(twin) == [0.7, 1, 1]


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_pass_that_is_after_a_view_of_the_tables_is_refused(is_dense):
    module = Dense([(3, 4)], use_cpu=True) if is_dense else fused()
    flat = module.weights if is_dense else module.weights_host
    for view in flat[:4], nn.Parameter(module.split_embedding_weights()[0]):  # TorchRec makes both kinds
        with pytest.raises(RuntimeError, match="no gradient from its lookups"):
            module(*ROW_0).sum().backward(inputs=[view])
        with pytest.raises(RuntimeError, match="no gradient from its lookups"):
            torch.autograd.grad(module(*ROW_0).sum(), view, allow_unused=True)
    if is_dense:
        assert torch.autograd.grad(module(*ROW_0).sum(), flat)[0].sum() == 4
    else:
        with pytest.raises(RuntimeError, match="no gradient from its lookups"):
            torch.autograd.grad(module(*ROW_0).sum(), list(module.parameters()), allow_unused=True)
    sparse = torch.eye(2).to_sparse().requires_grad_()
    assert torch.autograd.grad(sparse.sum(), sparse)[0].to_dense().trace() == 2


def test_a_detached_table_is_an_input_like_any_other():
    module = Dense([(3, 4)], use_cpu=True)
    flat, row = module.weights.detach().requires_grad_(), fused().split_embedding_weights()[0][0]
    assert (
        torch.autograd.grad(torch.func.functional_call(module, {"weights": flat}, ROW_0).sum(), flat)[0].sum()
        == 4
    )
    assert torch.autograd.grad(row.requires_grad_().sum(), row)[0].sum() == 4


def test_a_bad_gradient_changes_nothing_and_lets_the_pass_end():
    module, earlier = adam(), torch.ones(1, requires_grad=True)
    loss = (earlier * 2).sum() + (module(*ROW_0) * torch.nan).sum()
    with pytest.raises(kern.OutOfRangeError, match="finite"):
        loss.backward()
    assert_same(module, adam())
    assert earlier.grad == 2
    module(*ROW_0).sum().backward()
    assert first_column(module) == [0.9, 1, 1]


def test_a_scaler_is_refused():
    module = fused()
    with pytest.raises(RuntimeError, match="GradScaler"):
        torch.GradScaler("cpu").scale(module(*ROW_0).sum()).backward()
    torch.GradScaler("cpu", enabled=False).scale(module(*ROW_0).sum()).backward()
    assert first_column(module) == [0.9, 1, 1]


def test_a_stale_gradient_of_weights_is_reported():
    module, weights = fused(), torch.ones(1, requires_grad=True)
    first, second = module(*ROW_0, weights), module(*ROW_0, weights)
    first.sum().backward()
    with pytest.warns(RuntimeWarning, match="stepped since"):
        second.sum().backward()


@pytest.mark.parametrize("is_stochastic", [True, False])
def test_small_updates_of_short_floats_add_up(is_stochastic):
    options = {} if is_stochastic else {"stochastic_rounding": False}
    module = fused([(1, 256)], learning_rate=0.001, weights_precision=SparseType.BF16, **options)
    for _ in range(100):
        module(*ROW_0).sum().backward()
    assert module.weights_host.data.float().mean() == pytest.approx(0.9 if is_stochastic else 1, abs=0.01)


# ---- Lookups ----

BAD = torch.tensor([3, 1, -7]), torch.tensor([0, 3])


def test_a_bad_id_is_counted_and_reported_and_trains_nothing():
    module, indices = fused(), BAD[0].clone()
    with pytest.warns(RuntimeWarning, match="2 ids so far"):
        output = module(indices, BAD[1])
    output.sum().backward()
    module(*BAD)
    with pytest.warns(RuntimeWarning, match="6 ids so far"):
        module(*BAD)
    assert output.tolist() == [[1] * 4] and first_column(module) == [1, 0.9, 1]
    assert module.bounds_check_warning == 6 and indices.equal(BAD[0])


@pytest.mark.parametrize("mode", BoundsCheckMode)
def test_no_mode_reads_out_of_bounds(mode):
    module = fused(bounds_check_mode=mode)
    if mode.name.endswith(("FATAL", "NONE")):
        with pytest.raises(kern.OutOfRangeError):
            module(*BAD)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        module(*BAD)
    assert module.bounds_check_warning == 2 and len(caught) == mode.name.endswith("WARNING")
    with pytest.raises(kern.OutOfRangeError):
        module(BAD[0], torch.tensor([0, 4]))


@pytest.mark.parametrize("pooling", PoolingMode)
@pytest.mark.parametrize("is_dense", [False, True])
def test_empty_tables_and_batches(pooling, is_dense):
    shapes = [(0, 4), (3, 4)]
    module = (
        Dense(shapes, pooling_mode=pooling, use_cpu=True) if is_dense else adam(shapes, pooling_mode=pooling)
    )
    for indices, offsets in ([], [0]), ([], [0, 0, 0]), ([2], [0, 0, 1]):
        output = module(torch.tensor(indices, dtype=torch.int64), torch.tensor(offsets))
        is_pooled = pooling != PoolingMode.NONE
        assert output.shape == ((len(offsets) // 2, 8) if is_pooled else (len(indices), 4))
        output.sum().backward()
    assert (module.weights.grad[-1] == 1) if is_dense else (module.weights_host[-1] < 1)


def test_modules_share_a_variable_output():
    modules, alone = [fused(SHAPES) for _ in range(2)], [fused(SHAPES) for _ in range(2)]
    output, gradient = torch.empty(40), torch.randn(40)
    for module, starts in zip(modules, ([[0, 4], [8, 16]], [[4, 8], [24, 32]]), strict=True):
        output = module(
            *EVEN, None, None, BY_RANK, vbe_output=output, vbe_output_offsets=torch.tensor(starts)
        )
    first, second = (module(*EVEN, None, None, BY_RANK) for module in alone)
    expected = torch.cat([first[:4], second[:4], first[4:], second[4:]])
    assert_close(output, expected)
    torch.autograd.backward([output, expected], [gradient, gradient])
    for module, other in zip(modules, alone, strict=True):
        assert_same(module, other)
    with pytest.raises(ValueError, match="no room"):
        modules[0](
            *EVEN, None, None, BY_RANK, vbe_output=torch.empty(9), vbe_output_offsets=torch.tensor(starts)
        )


def test_dense_tables_pass_on_a_nan_and_follow_their_parameter():
    module = Dense([(3, 4)], use_cpu=True)
    (module(*ROW_0) * torch.nan).sum().backward()
    assert module.weights.grad.isnan().tolist() == [True] * 4 + [False] * 8
    other = torch.arange(12.0)
    assert torch.func.functional_call(module, {"weights": other}, ROW_0).tolist() == [[0, 1, 2, 3]]
    module.zero_grad()
    output = module.bfloat16()(*ROW_0)
    output.sum().backward()
    assert (
        output.equal(module.weights[None, :4].float()) and module.weights.grad.tolist() == [1] * 4 + [0] * 8
    )


# ---- Options and state ----

REFUSED = {
    "optimizer": EmbOptimType.NONE,
    "weight_decay_mode": WeightDecayMode.COUNTER,
    "weights_precision": SparseType.INT8,
    "output_dtype": SparseType.INT8,
    "max_norm": 1.0,
    "record_cache_metrics": RecordCacheMetrics(True, False),
    "gather_uvm_cache_stats": True,
    "stats_reporter_config": TBEStatsReporterConfig(5),
    "optimizer_state_dtypes": {"momentum1": SparseType.BF16},
    "extra_optimizer_config": SimpleNamespace(use_rowwise_bias_correction=True),
    "enable_raw_embedding_streaming": True,
    "preallocated_host_buffers": {"weights": torch.zeros(12)},
    **dict.fromkeys(["ensemble_mode", "emainplace_mode", "global_weight_decay"], object()),
    **dict.fromkeys(["counter_based_regularization", "cowclip_regularization"], object()),
    "tbe_input_multiplexer_config": object(),
}


@pytest.mark.parametrize("name", REFUSED)
def test_missing_options_are_refused_by_name(name):
    with pytest.raises(NotImplementedError, match=name):
        fused(**{name: REFUSED[name]})


def test_refused_settings_change_nothing():
    module = adam()
    with pytest.raises(NotImplementedError, match="lower_bound"):
        module.update_hyper_parameters({"lr": 1.0, "lower_bound": 0.1})
    with pytest.raises(ValueError, match="beta1"):
        module.update_hyper_parameters({"lr": 1.0, "beta1": 2.0})
    with pytest.raises(NotImplementedError, match="weights_precision"):
        module.half()
    with pytest.raises(NotImplementedError, match="cannot move"):
        module.to("meta")
    with pytest.raises(NotImplementedError, match="per_sample_weights"):
        fused(pooling_mode=PoolingMode.NONE)(*ROW_0, torch.ones(1))
    assert module.get_learning_rate() == 0.1 and module.optimizer_args.beta1 == 0.9


@pytest.mark.parametrize("name", ["weight_decay", "momentum", "max_gradient"])
def test_an_argument_without_effect_is_reported(name):
    with pytest.warns(RuntimeWarning, match=f"{name}=0.9 has no effect"):
        fused(**{name: 0.9})


def load_as_torchrec(module, source, write=torch.Tensor.copy_):
    write(module.split_embedding_weights()[0], source.split_embedding_weights()[0])
    for key, state in module.get_optimizer_state()[0].items():
        write(state, source.get_optimizer_state()[0][key])


def after_steps(optimizer, *factors):
    module = fused(optimizer=optimizer)
    for factor in factors:
        (module(*ROW_0) * factor).sum().backward()
        module(*ROW_0)  # a lookup alone is no step
    return module


@pytest.mark.parametrize("own_steps", [(), (5,), (5, 6, 7)], ids=len)
@pytest.mark.parametrize("name", ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB"])
def test_a_resumed_optimizer_needs_its_step(name, own_steps):
    saved, uninterrupted = after_steps(EmbOptimType[name], 1, 3), after_steps(EmbOptimType[name], 1, 3, 1, 1)
    by_state_dict, told_before, untold = (after_steps(EmbOptimType[name], *own_steps) for _ in range(3))
    by_state_dict.load_state_dict(saved.state_dict())
    told_before.set_optimizer_step(2)
    load_as_torchrec(told_before, saved)
    load_as_torchrec(untold, saved)
    told_late = untold, copy.deepcopy(untold)
    for each in told_late:
        with pytest.raises(RuntimeError, match="set_optimizer_step"):
            each(*ROW_0).sum().backward()
        each.set_optimizer_step(2)
    for each in by_state_dict, told_before, *told_late:
        for _ in range(2):
            each(*ROW_0).sum().backward()
        assert_same(each, uninterrupted)
    load_as_torchrec(told_before, saved)
    with pytest.raises(RuntimeError, match="set_optimizer_step"):
        told_before(*ROW_0).sum().backward()


def test_a_new_module_notices_state_that_came_by_an_uncounted_write():
    module = adam()
    load_as_torchrec(module, after_steps(EmbOptimType.ADAM, 1), lambda to, source: to.data.copy_(source))
    with pytest.raises(RuntimeError, match="set_optimizer_step"):
        module(*ROW_0).sum().backward()


def test_evicted_rows_start_afresh():
    module = adam(SHAPES, feature_table_map=[0, 0, 1, 1])
    module(*EVEN).sum().backward()
    module.reset_embedding_weight_momentum(*map(torch.tensor, ([0, 5], [0, 1, 2], [1], [1])))
    for t, row, is_reset in (1, 5, True), (1, 0, False), (0, 0, False):
        for tensor in module.split_embedding_weights()[t], *module.split_optimizer_states()[t]:
            assert tensor[row].any() != is_reset


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, saved_and_loaded, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_trains_by_itself(duplicate):
    module = adam()
    module(*ROW_0).sum().backward()
    twin = duplicate(module)
    twin(*ROW_0).sum().backward()
    assert first_column(module) == [0.9, 1, 1] and first_column(twin) == [0.8, 1, 1]


@pytest.mark.parametrize("assign", [False, True])
def test_a_module_from_meta_starts_with_zeroed_state(assign):
    module = adam(device="meta")
    assert module(*(x.to("meta") for x in ROW_0)).shape == (1, 4)
    if assign:
        module.load_state_dict(adam().state_dict(), assign=True)
    else:
        module.to_empty(device="cpu").split_embedding_weights()[0].fill_(1)
    module(*ROW_0).sum().backward()
    assert first_column(module.to("cpu")) == [0.9, 1, 1]


def test_a_copy_that_first_served_can_train():
    module = copy.deepcopy(adam())
    with torch.inference_mode():
        module(*ROW_0)
    module.reset_embedding_weight_momentum(*map(torch.tensor, ([2], [0, 1], [0], [0])))
    module(*ROW_0).sum().backward()
    assert first_column(module) == [0.9, 1, 0]


def test_lookups_follow_a_replaced_buffer():
    module = fused()
    module(*ROW_0)
    module.weights_host.data = torch.full((12,), 2.0, dtype=torch.float16)
    assert module(*ROW_0).tolist() == [[2] * 4]


# ---- Compiling ----


@pytest.mark.parametrize("is_dense", [False, True])
def test_compiled_tables_train_alike(is_dense):
    module = Dense(SHAPES, use_cpu=True) if is_dense else adam(SHAPES, output_dtype=SparseType.BF16)
    twin, wanted = copy.deepcopy(module), torch.tensor([0, 1])

    def loss(tables, weights):
        even, variable = tables(*EVEN, weights, wanted), tables(*EVEN, None, None, BY_RANK)
        return even.float().square().sum() - variable.float().sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        ours, theirs = (torch.linspace(0.1, 1, 5).requires_grad_() for _ in range(2))
        compiled(module, ours).backward()
        loss(twin, theirs).backward()
        assert_close(ours.grad, theirs.grad)
        assert ours.grad.bool().tolist() == [False, False, False, True, True]
    assert_same(module, twin)
    if is_dense:
        assert_close(module.weights.grad, twin.weights.grad)
    else:
        assert module.iter == 2


def test_inductor_keeps_a_backward_whose_results_are_empty():
    module = fused()
    torch.compile(module, fullgraph=True)(*ROW_0).backward(torch.ones(1, 4))
    assert first_column(module) == [0.9, 1, 1]


def test_graphs_that_outlive_the_module_are_refused():
    with pytest.raises(NotImplementedError, match=r"torch\.jit\.script"):
        torch.jit.script(fused())
    with pytest.raises(NotImplementedError, match=r"torch\.export"):
        torch.export.export(fused(), ROW_0)


def test_a_schedule_may_end_a_rounding_error_below_zero():
    module = fused()
    module.set_learning_rate(-2.2e-19)
    module(*ROW_0).sum().backward()
    assert module.split_embedding_weights()[0].eq(1).all()


def test_any_norm_of_the_parameters_can_be_clipped():
    (module := fused())(*ROW_0).sum().backward()
    assert nn.utils.clip_grad_norm_(module.parameters(), 1, "inf") == 0
