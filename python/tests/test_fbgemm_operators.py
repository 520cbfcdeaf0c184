"""The index, jagged and pooled operators of torch.ops.fbgemm under PyTorch's machinery, and on bad input.

tests/torchrec/workflows_operators.py compares their results with FBGEMM's.
"""

import pytest
import torch
from torch import tensor
from torch.autograd import forward_ad
from torch.testing._internal.optests import aot_autograd_check
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import kern
import kern.fbgemm

kern.fbgemm.install()
ops = torch.ops.fbgemm

LENGTHS, OFFSETS, ORDER = tensor([2, 0, 1, 3]), tensor([0, 2, 2, 3, 6]), tensor([3, 0, 3], dtype=torch.int32)
COLUMN_LISTS = tensor([0, 1, 3, 6]), tensor([2, 0, 1]), tensor([0, 3, 4, 6]), tensor([1, 2, 0])
NAMES = [["a", "b"], ["c"]], [[1, 2], [4]], [["c", "a"], ["a"]]


def floats(*shape):
    return torch.randn(shape, requires_grad=True)


CALLS = {
    "asynchronous_complete_cumsum": lambda: (LENGTHS,),
    "asynchronous_inclusive_cumsum": lambda: (LENGTHS,),
    "asynchronous_exclusive_cumsum": lambda: (LENGTHS,),
    "offsets_range": lambda: (OFFSETS, 6),
    "invert_permute": lambda: (tensor([2, 0, 1]),),
    "expand_into_jagged_permute": lambda: (ORDER, OFFSETS, tensor([0, 3, 5, 8]), 8),
    "segment_sum_csr": lambda: (2, OFFSETS, torch.arange(12)),
    "permute_1D_sparse_data": lambda: (ORDER, LENGTHS, floats(6), floats(6, 2)),
    "permute_2D_sparse_data": lambda: (tensor([1, 1]), LENGTHS.view(2, 2), floats(6), None, 8),
    "permute_2D_sparse_data_input1D": lambda: (tensor([1, 0]), LENGTHS, torch.arange(6), 2, floats(6), 6),
    "keyed_jagged_index_select_dim1": lambda: (
        floats(6),
        LENGTHS,
        OFFSETS,
        tensor([1, 1, 0]),
        2,
        floats(6),
        9,
    ),
    "jagged_index_select": lambda: (floats(6, 2), LENGTHS, ORDER, 8),
    "jagged_index_select_2d_forward_v2": lambda: (floats(6, 2), ORDER, OFFSETS[1:], tensor([3, 5, 8])),
    "jagged_to_padded_dense": lambda: (floats(6, 2), [tensor([0, 1, 4]), OFFSETS], [2, 2], 0.5),
    "jagged_1d_to_dense": lambda: (floats(6), OFFSETS, 2, 1),
    "jagged_2d_to_dense": lambda: (floats(6, 2), OFFSETS, 4),
    "dense_to_jagged_forward": lambda: (floats(4, 2, 3), [OFFSETS], 6),
    "batched_dense_vec_jagged_2d_mul": lambda: (floats(8, 2), floats(6, 4), OFFSETS),
    "group_index_select_dim0": lambda: ([floats(4, 2), floats(5, 3)], [ORDER, ORDER]),
    "batch_index_select_dim0": lambda: (floats(23), ORDER.repeat(2), [3, 3], [4, 5], [2, 3], True),
    "permute_pooled_embs_auto_grad": lambda: (floats(2, 6), *COLUMN_LISTS),
    "merge_pooled_embeddings": lambda: ([floats(2, 3), floats(2, 1)], 2, torch.device("cpu")),
    "permute_multi_embedding": lambda: (
        [floats(2, 3), floats(2, 4)],
        *ops.kt_regroup_arguments(LENGTHS, *NAMES),
    ),
    "regroup_keyed_tensor": lambda: ([floats(2, 3), floats(2, 4)], *NAMES),
}


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    operator, arguments = getattr(ops, name).default, CALLS[name]()
    if "sparse_data" not in name:
        torch.library.opcheck(operator, arguments)
        return
    # opcheck adds up the results in the type of the first, which here is an integer.
    torch.library.opcheck(
        operator, arguments, test_utils=("test_schema", "test_autograd_registration", "test_faketensor")
    )
    aot_autograd_check(lambda *given: tensors_in(operator(*given))[::-1], arguments, {}, dynamic=True)


@pytest.mark.parametrize("name", CALLS)
def test_arguments_may_have_the_names_in_the_schema(name):
    operator, arguments = getattr(ops, name), CALLS[name]()
    named = {a.name: value for a, value in zip(operator.default._schema.arguments, arguments, strict=False)}
    with torch.no_grad():
        torch.testing.assert_close(tensors_in(operator(**named)), tensors_in(operator(*arguments)))


@pytest.mark.parametrize(
    "name", [name for name in CALLS if any(x.requires_grad for x in tensors_in(CALLS[name]()))]
)
def test_gradients_equal_differences(name):
    """Each operator is linear in each of its inputs, so even a large step measures a gradient."""
    operator, arguments = getattr(ops, name), CALLS[name]()
    inputs = [x for x in tensors_in(arguments) if x.requires_grad]
    factors = [torch.randn(x.shape) * x.is_floating_point() for x in tensors_in(operator(*arguments))]

    def loss():
        return sum(
            (x * factor).sum() for x, factor in zip(tensors_in(operator(*arguments)), factors, strict=True)
        )

    for x, gradient in zip(inputs, torch.autograd.grad(loss(), inputs), strict=True):
        with torch.no_grad():
            step, before = torch.randn(x.shape), loss()
            x += step
            torch.testing.assert_close(loss() - before, (gradient * step).sum(), rtol=1e-4, atol=1e-4)
            x -= step


def pad(values: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    offsets = torch.ops.fbgemm.asynchronous_complete_cumsum(lengths)
    return torch.ops.fbgemm.jagged_to_padded_dense(values, [offsets], [2], 0.0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "capture",
    [
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda f: torch.jit.trace(f, (floats(3), tensor([1, 1, 1, 0]))),
        lambda f: torch.compile(f, backend="aot_eager", fullgraph=True),
    ],
    ids=["script", "fx", "trace", "compile"],
)
def test_graphs_hold_the_operators(capture):
    values = floats(6)
    padded = capture(pad)(values, LENGTHS)
    torch.testing.assert_close(padded, pad(values, LENGTHS))
    assert torch.autograd.grad(padded.sum(), values)[0].tolist() == [1, 1, 1, 1, 1, 0]


def test_modes_and_the_profiler_see_the_operators():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen = []
    with Recorder():
        ops.asynchronous_complete_cumsum(LENGTHS)
    assert seen == [ops.asynchronous_complete_cumsum.default]
    with torch.autograd.profiler.profile() as profile:
        ops.asynchronous_complete_cumsum(LENGTHS)
    assert "fbgemm::asynchronous_complete_cumsum" in [event.name for event in profile.function_events]


def test_meta_tensors_give_shapes_and_never_garbage():
    assert ops.asynchronous_complete_cumsum(LENGTHS.to("meta")).shape == (5,)
    with pytest.raises(ValueError, match="meta"):
        ops.permute_pooled_embs(torch.ones(2, 6), *(x.to("meta") for x in COLUMN_LISTS))


def test_a_second_derivative_is_refused():
    values = floats(6, 2)
    selected = ops.jagged_index_select(values, LENGTHS, ORDER)[0]
    [gradient] = torch.autograd.grad(selected.square().sum(), values, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_kinds_of_gradient_are_refused():
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda values: pad(values, LENGTHS).sum())(torch.ones(6))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        pad(forward_ad.make_dual(torch.ones(6), torch.ones(6)), LENGTHS)


def test_results_own_their_storage():
    """TorchRec frees the memory of a batch in this way."""
    storage = ops.asynchronous_complete_cumsum(LENGTHS).untyped_storage()
    assert storage.resize_(0).nbytes() == 0
    with pytest.raises(MemoryError):
        ops.offsets_range(OFFSETS, 2**55)


def test_few_segments_are_selected_from_many():
    ends, indices = torch.arange(1, 20001) * 2, tensor([7, 0])
    select = ops.jagged_index_select_2d_forward_v2
    assert select(torch.arange(40000), indices, ends, tensor([2, 4])).tolist() == [14, 15, 0, 1]
    with pytest.raises(kern.OutOfRangeError, match="20000"):
        select(torch.arange(40000), indices + 19993, ends, tensor([2, 4]))


def test_the_ends_of_selected_segments_are_checked():
    select, ends = ops.jagged_index_select_2d_forward_v2, tensor([2, 3], dtype=torch.int32)
    assert select(torch.arange(3), tensor([1, 0]), ends, tensor([1, 3])).tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="output_offsets"):
        select(torch.arange(3), tensor([1, 0]), ends, tensor([2, 3]))


def test_other_types_move_too():
    assert ops.asynchronous_complete_cumsum(torch.empty(0)).tolist() == [0]
    assert ops.segment_sum_csr(1, OFFSETS, torch.ones(6, dtype=torch.uint8)).tolist() == LENGTHS.tolist()
    values = torch.arange(6.0, dtype=torch.float64, requires_grad=True)
    ops.permute_1D_sparse_data(ORDER, LENGTHS, values)[1].sum().backward()
    assert values.grad.tolist() == [1, 1, 0, 2, 2, 2]
    assert ops.permute_pooled_embs(torch.arange(6)[None], *COLUMN_LISTS).tolist() == [[3, 4, 5, 0, 1, 2]]


def test_spare_room_is_zeroed():
    values = ops.permute_1D_sparse_data(tensor([2]), LENGTHS, torch.arange(6), None, 4)[1]
    assert values.tolist() == [2, 0, 0, 0]


DOUBLES = [torch.ones(2, n, dtype=torch.float64, requires_grad=True) for n in (3, 4)]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: ops.asynchronous_complete_cumsum(tensor([1, -1])),
            kern.OutOfRangeError,
            r"lengths\[1\] is -1",
        ),
        (lambda: ops.asynchronous_complete_cumsum(tensor([1.5])), TypeError, "int32 or int64"),
        (lambda: ops.offsets_range(OFFSETS, 5), kern.OutOfRangeError, r"\[4\] is 6"),
        (lambda: ops.invert_permute(ORDER.new_tensor([1, 0, 1])), kern.OutOfRangeError, "1 again"),
        (lambda: ops.segment_sum_csr(1, OFFSETS, torch.ones(5)), kern.OutOfRangeError, r"\[4\] is 6"),
        (
            lambda: ops.permute_1D_sparse_data(tensor([4]), LENGTHS, torch.ones(6)),
            kern.OutOfRangeError,
            r"\[0\] is 4",
        ),
        (
            lambda: ops.permute_1D_sparse_data(ORDER, LENGTHS, torch.ones(6), None, 7),
            kern.OutOfRangeError,
            "8 values",
        ),
        (
            lambda: ops.permute_1D_sparse_data(ORDER, LENGTHS, torch.ones(6), torch.ones(5)),
            ValueError,
            "weights",
        ),
        (lambda: ops.permute_2D_sparse_data(ORDER, LENGTHS, torch.ones(6)), ValueError, "2 dimensions"),
        (
            lambda: ops.permute_2D_sparse_data_input1D(ORDER, LENGTHS, torch.ones(6), 3),
            ValueError,
            "batches of 3",
        ),
        (
            lambda: ops.keyed_jagged_index_select_dim1(torch.ones(6), LENGTHS, OFFSETS, ORDER, 3),
            ValueError,
            "batches of 3",
        ),
        (lambda: ops.jagged_to_padded_dense(torch.ones(6), [OFFSETS], [2, 2]), ValueError, "max_lengths"),
        (lambda: ops.jagged_to_padded_dense(torch.ones(6), [OFFSETS], [-1]), ValueError, "negative"),
        (lambda: ops.dense_to_jagged(torch.ones(3, 2), [OFFSETS]), ValueError, "must be 4"),
        (
            lambda: ops.batched_dense_vec_jagged_2d_mul(torch.ones(5, 2), torch.ones(6, 2), OFFSETS),
            ValueError,
            "heads",
        ),
        (
            lambda: ops.group_index_select_dim0([torch.ones(3, 2)], [ORDER]),
            kern.OutOfRangeError,
            r"indices\[0\] is 3",
        ),
        (lambda: ops.batch_index_select_dim0(torch.ones(7), ORDER, [3], [4], [2]), ValueError, "8 elements"),
        (lambda: ops.permute_pooled_embs(torch.ones(2, 7), *COLUMN_LISTS), ValueError, "add up to 6"),
        (lambda: ops.merge_pooled_embeddings([torch.ones(2, 3)], 3, torch.device("cpu")), ValueError, "is 3"),
        (lambda: ops.kt_regroup_arguments(LENGTHS, *NAMES[:2], [["z"]]), ValueError, "'z'"),
        (lambda: ops.regroup_keyed_tensor([torch.ones(2, 3)] * 2, *NAMES), ValueError, "matrix 1 lacks"),
        (lambda: ops.regroup_keyed_tensor(DOUBLES, *NAMES)[0].sum().backward(), TypeError, "summed"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_regrouping_that_was_planned_in_inference_mode_trains():
    x = torch.ones(1, 3, requires_grad=True)
    with torch.inference_mode():
        plan = torch.ops.fbgemm.kt_regroup_arguments(x, [["a", "b"]], [[1, 2]], [["b", "b"]])
    torch.ops.fbgemm.permute_multi_embedding([x], *plan)[0].sum().backward()
    assert x.grad.tolist() == [[0, 2, 2]]


@pytest.mark.parametrize("dtype", [torch.int8, torch.bool])
def test_bytes_are_regrouped(dtype):
    x = torch.tensor([[0, -1, 2]]).to(dtype)
    (moved,) = torch.ops.fbgemm.regroup_keyed_tensor([x], [["a", "b"]], [[1, 2]], [["b", "a"]])
    assert moved.dtype == dtype and torch.equal(moved, x[:, [1, 2, 0]])
