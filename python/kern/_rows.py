"""Tables whose rows are each compressed by their own range. A packed table is a matrix of uint8."""

from __future__ import annotations

from typing import Literal

from kern import _native
from kern._types import DType, Kind, RowFormat


def row_bytes(format: RowFormat, dim: int) -> int:
    """The bytes of one packed row of `dim` values."""
    return _native.row_bytes(format, dim)


def pack_rows(
    rows: Kind,
    format: RowFormat = "q8",
    *,
    range: Literal["min_max", "least_squares"] = "min_max",
    out: Kind | None = None,
) -> Kind:
    """Packs a float matrix. "q8", "q4" and "q2" give the bytes of PyTorch's embedding_bag prepack operators.

    For 4 and 2 bits, "least_squares" searches for a narrower range, and takes over 100 times as long. `out`
    may be the first row_bytes() columns of a wider matrix.
    """
    return _native.pack_rows(rows, format, range, out)


def repack_rows(
    rows: Kind, format: RowFormat, new_format: RowFormat, *, dim: int | None = None, out: Kind | None = None
) -> Kind:
    """Moves packed rows to another "q" format of the same bits, such as "q4" to "tbe_q4".

    The codes stay as they are. `dim` is as in unpack_rows().
    """
    return _native.repack_rows(rows, format, dim, new_format, out)


def unpack_rows(
    rows: Kind,
    format: RowFormat,
    *,
    dim: int | None = None,
    dtype: DType = "float32",
    out: Kind | None = None,
) -> Kind:
    """The values of packed rows.

    Args:
        dim: The "tbe" formats need it, and their rows may then be padded to any width. For the others, None
            is as many columns as the bytes hold, which for 5 columns of 4 bits is 6.
    """
    return _native.unpack_rows(rows, format, dim, dtype, out)
