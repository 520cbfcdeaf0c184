"""The operators on jagged arrays, rows and columns, on NumPy's arrays and with PyTorch's autograd."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import kern
from kern.torch import functional

LENGTHS, OFFSETS = np.int32([2, 0, 1, 3]), np.int32([0, 2, 2, 3, 6])
VALUES = np.float32([1, 2, 3, 4, 5, 6])


def test_bounds_and_indices():
    assert_array_equal(kern.lengths_to_offsets(LENGTHS), OFFSETS, strict=True)
    assert_array_equal(kern.offsets_to_lengths(OFFSETS + 5), LENGTHS, strict=True)
    assert kern.lengths_to_offsets(LENGTHS.reshape(2, 2)).tolist() == [[0, 2, 2], [0, 1, 4]]
    assert kern.invert_permutation(np.int64([2, 0, 1])).tolist() == [1, 2, 0]
    assert kern.jagged_ranges(OFFSETS).tolist() == [0, 1, 0, 0, 1, 2]
    ranges = kern.jagged_ranges(lengths=LENGTHS, firsts=np.int64([10, 20]), picks=np.int64([1, 0, 0, 1]))
    assert_array_equal(ranges, np.int64([20, 21, 10, 20, 21, 22]), strict=True)
    assert kern.jagged_sum(kern.Jagged(VALUES, OFFSETS)).tolist() == [3, 0, 3, 15]


def test_concat_converts_pads_and_fills_weights():
    first = kern.Jagged(np.int32([1, 2, 3]), np.int32([0, 1, 3]), weights=VALUES[3:])
    second = kern.Jagged(np.int64([7]), lengths=np.int64([1]))
    joined = kern.jagged_concat([first, second], padded_batch=3)
    assert (joined.offsets.tolist(), joined.features) == ([0, 1, 3, 3, 4, 4, 4], 2)
    assert_array_equal(joined.values, np.int32([1, 2, 3, 7]), strict=True)
    assert joined.weights.tolist() == [4, 5, 6, 1]
    assert (kern.jagged_concat([first, second]).features, kern.jagged_concat([first, first]).features) == (
        1,
        2,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint8])
def test_permute_and_select_move_rows_of_any_type(dtype):
    rows = np.arange(18, dtype=dtype).reshape(6, 3)
    array = kern.Jagged(rows, lengths=LENGTHS, weights=VALUES, features=2)
    permuted, selected = (
        kern.jagged_permute(array, np.int32([1, 1, 0])),
        kern.jagged_select(array, np.int64([1, 0, 1])),
    )
    for made, places, lengths, features in (
        (permuted, [2, 3, 4, 5, 2, 3, 4, 5, 0, 1], [1, 3, 1, 3, 2, 0], 3),
        (selected, [0, 1, 3, 4, 5, 2, 3, 4, 5], [0, 2, 0, 3, 1, 3], 2),
    ):
        assert_array_equal(made.values, rows[places], strict=True)
        assert_array_equal(made.weights, VALUES[places])
        assert (made.lengths.tolist(), made.offsets, made.features) == (lengths, None, features)


def test_padding_with_one_width_or_one_for_each_feature():
    array = kern.Jagged(VALUES, OFFSETS, features=2)
    dense = kern.jagged_to_dense(array, 2, padding=-1)
    assert dense.tolist() == [[1, 2], [-1, -1], [3, -1], [4, 5]]
    assert kern.dense_to_jagged(dense, lengths=LENGTHS).tolist() == [1, 2, 3, 4, 5, 0]
    flat = kern.jagged_to_dense(array, [1, 3])
    assert flat.tolist() == [1, 0, 3, 0, 0, 4, 5, 6]
    assert kern.dense_to_jagged(flat, OFFSETS, widths=[1, 3]).tolist() == [1, 0, 3, 4, 5, 6]


MATRIX, MOVES = VALUES.reshape(2, 3), [(0, 0, 1, 0, 2), (0, 1, 1, 1, 2)]
ARRAY, INDICES = kern.Jagged(VALUES.reshape(6, 1), OFFSETS), np.int32([1, 1, 0])
VECTORS = np.ones((4, 1, 2), np.float32)

# Each call, which takes `out`, and its result.
CALLS = {
    "offsets": (lambda **out: kern.lengths_to_offsets(LENGTHS, **out), OFFSETS),
    "lengths": (lambda **out: kern.offsets_to_lengths(OFFSETS, **out), LENGTHS),
    "inverse": (lambda **out: kern.invert_permutation(INDICES[1:], **out), [1, 0]),
    "ranges": (lambda **out: kern.jagged_ranges(OFFSETS, **out), [0, 1, 0, 0, 1, 2]),
    "sum": (lambda **out: kern.jagged_sum(ARRAY, **out), [3, 0, 3, 15]),
    "to dense": (lambda **out: kern.jagged_to_dense(ARRAY, 1, **out), [[[1]], [[0]], [[3]], [[4]]]),
    "to jagged": (lambda **out: kern.dense_to_jagged(MATRIX, OFFSETS[:3], **out), [1, 2]),
    "product": (lambda **out: kern.jagged_product(ARRAY, VECTORS, **out), [[[3]], [[0]], [[3]], [[9]]]),
    "select backward": (
        lambda **out: kern.jagged_select_backward(ARRAY, np.int32([0, 0]), VALUES[:4], **out),
        [4, 6, 0, 0, 0, 0],
    ),
    "concat": (
        lambda **out: kern.columns_concat([MATRIX[:, 2:], MATRIX[:, :0], MATRIX], **out),
        [[3, 1, 2, 3], [6, 4, 5, 6]],
    ),
    "permute": (lambda **out: kern.columns_permute(MATRIX, [1, 2], [1, 0], **out), [[2, 3, 1], [5, 6, 4]]),
    "unpermute": (
        lambda **out: kern.columns_permute(MATRIX, [1, 2], [1, 0], inverse=True, **out),
        [[3, 1, 2], [6, 4, 5]],
    ),
}
SEVERAL_RESULTS = {
    "product backward": (
        lambda **out: kern.jagged_product_backward(ARRAY, VECTORS, VALUES[:4].reshape(4, 1, 1), **out),
        [[[1], [1], [3], [4], [4], [0]], [[[1, 2]], [[0, 0]], [[9, 0]], [[16, 20]]]],
    ),
    "regroup": (
        lambda **out: kern.columns_regroup([MATRIX], MOVES, [2, 3, 0], **out),
        [[[2, 3], [5, 6]], [[0, 2, 3], [0, 5, 6]], [[], []]],
    ),
    "ungroup": (
        lambda **out: kern.columns_regroup([MATRIX[:, :2], MATRIX], MOVES, [3], inverse=True, **out),
        [[[0, 3, 5], [0, 9, 11]]],
    ),
    "rows": (
        lambda **out: kern.rows_select([MATRIX[:, 1:], VALUES], [INDICES] * 2, **out),
        [[[5, 6], [5, 6], [2, 3]], [2, 2, 1]],
    ),
    "rows backward": (
        lambda **out: kern.rows_select_backward([VALUES[:3]], [INDICES], [3], **out),
        [[3, 3, 0]],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_result_may_go_to_out(name):
    call, expected = CALLS[name]
    out = np.full_like(call(), 99)
    assert call(out=out) is out
    assert_array_equal(out, expected)


@pytest.mark.parametrize("name", SEVERAL_RESULTS)
def test_several_results_may_go_to_out(name):
    call, expected = SEVERAL_RESULTS[name]
    out = tuple(np.full_like(made, 99) for made in call())
    assert all(made is given for made, given in zip(call(out=out), out, strict=True))
    assert [made.tolist() for made in out] == expected


def test_a_jagged_result_may_go_to_out_with_room_to_spare():
    out = kern.Jagged(np.full((7, 1), 99, np.float32), np.zeros(3, np.int32))
    assert kern.jagged_select(ARRAY, np.int32([3, 0]), out=out) is out
    assert (out.values.ravel().tolist(), out.offsets.tolist()) == ([4, 5, 6, 1, 2, 0, 0], [0, 3, 5])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kern.jagged_sum(VALUES), TypeError, "kern.Jagged"),
        (lambda: kern.jagged_sum(kern.Jagged(VALUES)), ValueError, "either offsets or lengths"),
        (lambda: kern.jagged_sum(kern.Jagged(VALUES, OFFSETS[:0])), ValueError, "must not be empty"),
        (lambda: kern.jagged_sum(kern.Jagged(np.ones((6, 0), np.float32), OFFSETS)), ValueError, "size 0"),
        (lambda: kern.jagged_sum(kern.Jagged(np.float64(VALUES), OFFSETS)), TypeError, "float32"),
        (
            lambda: kern.jagged_select(kern.Jagged(VALUES, OFFSETS, features=3), INDICES),
            ValueError,
            "3 features",
        ),
        (lambda: kern.jagged_select(ARRAY, INDICES, count=1), kern.OutOfRangeError, "2 values"),
        (lambda: kern.jagged_to_dense(ARRAY, [1, 2]), ValueError, "2 widths"),
        (
            lambda: kern.jagged_to_dense(kern.Jagged(np.float64(VALUES), OFFSETS), 2, padding=1),
            TypeError,
            "with 0",
        ),
        (
            lambda: kern.jagged_concat([ARRAY, kern.Jagged(np.float64(VALUES), OFFSETS)]),
            TypeError,
            "one type",
        ),
        (lambda: kern.jagged_ranges(OFFSETS, firsts=OFFSETS), ValueError, "4 elements"),
        (lambda: kern.columns_concat([MATRIX, MATRIX[:1]]), ValueError, "2 rows"),
        (lambda: kern.columns_concat([np.uint8(MATRIX)]), TypeError, "2 bytes"),
        (
            lambda: kern.columns_regroup([MATRIX], [(0, 0, 0, 0, 2), (0, 0, 0, 1, 2)], [3]),
            ValueError,
            "not all",
        ),
        (lambda: kern.rows_select([MATRIX], [INDICES + 1]), kern.OutOfRangeError, r"indices\[0\] is 2"),
        (lambda: kern.rows_select_backward([VALUES], [INDICES], [2]), ValueError, "a row for each index"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


# ---- Autograd ----

offsets, indices = torch.from_numpy(OFFSETS), torch.from_numpy(INDICES)
PLACES = torch.tensor([[0, 1], [6, 6], [2, 6], [3, 4]])  # of the padded values, where 6 is padding


def padded(x):
    return torch.cat([x, x.new_zeros(1, 4)])[PLACES]


# Each function of a 6 x 4 matrix, and the same in plain PyTorch.
FUNCTIONS = {
    "to dense": (lambda x: functional.jagged_to_dense(x, offsets, 2), padded),
    "to jagged": (
        lambda x: functional.dense_to_jagged(x.view(4, 3, 2), offsets, 6),
        lambda x: x.view(12, 2)[[0, 1, 6, 9, 10, 11]],
    ),
    "product": (
        lambda x: functional.jagged_product(x, offsets, x[:4].view(4, 2, 2)),
        lambda x: torch.einsum("shl,slhd->shd", x[:4].view(4, 2, 2), padded(x).view(4, 2, 2, 2)),
    ),
    "select": (
        lambda x: functional.jagged_select(x, offsets, indices, 2, count=9)[0],
        lambda x: x[[0, 1, 3, 4, 5, 3, 4, 5, 2]],
    ),
    "permute": (
        lambda x: functional.jagged_permute(x, offsets, indices[:2], 2, count=8)[0],
        lambda x: x[[2, 3, 4, 5] * 2],
    ),
    "rows": (lambda x: functional.rows_select(x, indices), lambda x: x[indices]),
    "columns": (lambda x: functional.columns_permute(x, [1, 2, 1], [1, 2, 0]), lambda x: x[:, [1, 2, 3, 0]]),
    "concat": (lambda x: functional.columns_concat([x, x[:, 1:]]), lambda x: torch.cat([x, x[:, 1:]], 1)),
    "regroup": (
        lambda x: functional.columns_regroup([x], [(0, 0, 1, 0, 2), (0, 0, 1, 2, 2)], [4])[0],
        lambda x: x[:, [1, 2, 1, 2]],
    ),
}


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_have_pytorchs_gradients(name, is_compiled):
    ours, plain = FUNCTIONS[name]
    x = torch.randn(6, 4, requires_grad=True)
    found, expected = (
        (torch.compile(ours, backend="aot_eager", fullgraph=True) if is_compiled else ours)(x),
        plain(x),
    )
    given = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, x, given), torch.autograd.grad(expected, x, given))


def test_a_matrix_of_lengths_must_have_a_row_for_each_feature():
    lengths = LENGTHS.reshape(2, 2)
    assert kern.jagged_select(
        kern.Jagged(VALUES, lengths=lengths, features=2), np.int64([1])
    ).values.tolist() == [4, 5, 6]
    with pytest.raises(ValueError, match="each of 2 features, but features is 1"):
        kern.jagged_select(kern.Jagged(VALUES, lengths=lengths), np.int64([1]))


def test_a_padding_is_never_rounded_to_another_integer():
    ids = kern.Jagged(np.int64([1]), np.int64([0, 1]))
    assert kern.jagged_to_dense(ids, 2, padding=-(2**63)).tolist() == [[1, -(2**63)]]
    for padding in 2**53 + 1, np.int64(2**63 - 1):
        with pytest.raises(ValueError, match="float64 holds exactly"):
            kern.jagged_to_dense(ids, 2, padding=padding)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_values_move(dtype):
    array = kern.Jagged(torch.tensor([1.0, 2, 3]).to(dtype), torch.tensor([0, 1, 3]))
    assert kern.jagged_select(array, torch.tensor([1])).values.float().tolist() == [2, 3]
    dense = kern.jagged_to_dense(array, 2)
    assert dense.float().tolist() == [[1, 0], [2, 3]]
    assert kern.dense_to_jagged(dense, array.offsets).float().tolist() == [1, 2, 3]
    with pytest.raises(TypeError, match="only with 0"):
        kern.jagged_to_dense(array, 2, padding=1)


def test_integers_are_regrouped_but_never_summed(rng):
    matrix = np.arange(12, dtype=np.int32).reshape(2, 6)
    moves = [(0, k % 2, k, k // 2, 1) for k in rng.permutation(6).tolist()]
    even, odd = kern.columns_regroup([matrix], moves, [3, 3])
    assert (even.tolist(), odd.tolist()) == (matrix[:, ::2].tolist(), matrix[:, 1::2].tolist())
    for repeated in moves:
        with pytest.raises(TypeError, match="can be summed"):
            kern.columns_regroup([matrix], [*moves, repeated], [3, 3])
