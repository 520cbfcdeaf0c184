"""The tables of a lookup, and the forms in which the native module takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from kern._errors import wrong_type
from kern._types import Array, RowFormat

# A list with a tuple of fields for each table, or the tuple of a Preparation. python/native/tables.h repeats
# the order of the fields.
NativeTables: TypeAlias = list[tuple[Any, ...]] | tuple[Any, ...]


@dataclass(slots=True, eq=False)
class Table:
    """A matrix of rows, with what is needed to read or train it. A float matrix can stand in for one.

    Args:
        format, dim: Of packed rows, as in unpack_rows().
        remap: For a pruned table: index i stands for row remap[i], or for none if that is -1.
        momentum, variance: The optimizer's state: float32 zeros at first, of Optimizer.state_shapes().
    """

    rows: Array
    format: RowFormat | None = None
    _: KW_ONLY
    dim: int | None = None
    remap: Array | None = None
    momentum: Array | None = None
    variance: Array | None = None


class Preparation:
    """Keeps kern's checked description of some tables from one call to the next.

    It holds none of their arrays. Each call gives them, and the description is made again if any has moved.
    Every argument has an entry for each table, or none.
    """

    __slots__ = ("_caches", "_dims", "_formats", "_slots")

    def __init__(
        self,
        formats: tuple[RowFormat | None, ...] = (),
        dims: tuple[int | None, ...] = (),
        caches: tuple[object, ...] = (),
    ) -> None:
        self._formats, self._dims, self._caches = formats, dims, caches
        self._slots = [None, None]  # see python/native/table_set.c

    def of(
        self,
        rows: tuple[Array, ...],
        momenta: tuple[Array | None, ...] = (),
        variances: tuple[Array | None, ...] = (),
        remaps: tuple[Array | None, ...] = (),
    ) -> NativeTables:
        return self._slots, rows, self._formats, self._dims, remaps, momenta, variances, self._caches

    def __reduce__(self) -> tuple[Any, ...]:
        return Preparation, (self._formats, self._dims, self._caches)


class TableSet:
    """Tables that are checked once, so that a call on many costs little more than a call on one.

    It stands in for the list in any call. It takes the tables' fields as they are now. The arrays are not
    copied, and may be written, resized or moved between calls.
    """

    __slots__ = ("_arrays", "_preparation")

    def __init__(self, tables: Sequence[Table | Array]) -> None:
        fields = fields_of(tables)
        if not fields:
            raise ValueError("there must be at least one table")
        rows, formats, dims, remaps, momenta, variances, _ = zip(*fields, strict=True)
        self._preparation = Preparation(formats, dims)
        self._arrays = rows, momenta, variances, remaps if any(r is not None for r in remaps) else ()

    def __len__(self) -> int:
        return len(self._arrays[0])


def fields_of(tables: Sequence[Table | Array]) -> list[tuple[Any, ...]]:
    if hasattr(tables, "__dlpack__") or isinstance(tables, Table | TableSet):
        raise wrong_type("tables", tables, "a list of tables")
    return [
        (t.rows, t.format, t.dim, t.remap, t.momentum, t.variance, None)
        if isinstance(t, Table)
        else (t, None, None, None, None, None, None)
        for t in tables
    ]


def native_tables(tables: TableSet | Sequence[Table | Array]) -> NativeTables:
    return tables._preparation.of(*tables._arrays) if isinstance(tables, TableSet) else fields_of(tables)
