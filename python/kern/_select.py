"""Moving rows and blocks of columns between matrices. Elements may have any type of 2 bytes or more."""

from __future__ import annotations

from collections.abc import Sequence

from kern import _native
from kern._types import Array, Kind


def columns_concat(matrices: Sequence[Kind], *, out: Kind | None = None) -> Kind:
    """Sets matrices side by side."""
    joined: Kind = _native.columns_concat(matrices, out)
    return joined


def columns_permute(
    x: Kind,
    widths: Sequence[int],
    permutation: Sequence[int],
    *,
    inverse: bool = False,
    out: Kind | None = None,
) -> Kind:
    """Makes block i of the columns a copy of block `permutation[i]` of `x`, whose blocks have the `widths`.

    With `inverse`, the same arguments undo that, which is also its gradient.
    """
    return _native.columns_permute(x, widths, "lengths", permutation, inverse, out)


def columns_regroup(
    matrices: Sequence[Kind],
    moves: Sequence[tuple[int, int, int, int, int]],
    widths: Sequence[int],
    *,
    inverse: bool = False,
    out: Sequence[Kind | None] | None = None,
) -> list[Kind]:
    """Makes matrices of the `widths` from blocks of the columns of others.

    Args:
        moves: Each is (input, output, the first column in the input, that in the output, width). Columns
            that no move writes are 0, and moves that write the same columns are summed.
        inverse: Exchanges the two sides of each move, which gives the gradient.
    """
    if any(len(move) != 5 for move in moves):
        raise ValueError("each move must have 5 integers")
    return list(
        _native.columns_regroup(matrices, [n for move in moves for n in move], 5, widths, inverse, out)
    )


def rows_select(
    tables: Sequence[Kind], indices: Sequence[Array], *, out: Sequence[Kind | None] | None = None
) -> list[Kind]:
    """`tables[k][indices[k]]` for each k, in one call."""
    return list(_native.rows_select(tables, indices, None, out))


def rows_select_backward(
    gradients: Sequence[Kind],
    indices: Sequence[Array],
    rows: Sequence[int],
    *,
    out: Sequence[Kind | None] | None = None,
) -> list[Kind]:
    """The gradients of tables that have so many `rows`, given those of the rows that rows_select() gave."""
    return list(_native.rows_select(gradients, indices, list(rows), out))
