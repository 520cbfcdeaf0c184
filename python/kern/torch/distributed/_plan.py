"""Which rank holds which rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

# The rank that holds a whole table, or "rows" for a block of its rows on each rank.
Placement: TypeAlias = int | Literal["rows"]


def complete_plan(
    chosen: Mapping[int, Placement], tables: Sequence[tuple[int, int]], ranks: int
) -> dict[int, Placement]:
    """Places the tables that `chosen` leaves out.

    A table that is larger than a rank's share of all weights is cut by rows. The others go whole, largest
    first, to the rank that holds least.
    """
    check_plan(chosen, len(tables), ranks)
    sizes = [rows * dim for rows, dim in tables]
    share = sum(sizes) / ranks
    plan: dict[int, Placement] = {t: "rows" for t, size in enumerate(sizes) if size > share}
    plan.update(chosen)
    loads = [sum(sizes[t] for t, placement in plan.items() if placement == rank) for rank in range(ranks)]
    for t in sorted(range(len(tables)), key=lambda t: -sizes[t]):
        if t not in plan:
            plan[t] = rank = loads.index(min(loads))
            loads[rank] += sizes[t]
    return dict(sorted(plan.items()))


def check_plan(plan: Mapping[int, Placement], tables: int, ranks: int) -> None:
    if not isinstance(plan, Mapping):
        raise TypeError(f"plan must be a dict such as {{0: 'rows', 1: 0}}, not a {type(plan).__name__}")
    for t, placement in plan.items():
        if type(t) is not int or not 0 <= t < tables:
            raise ValueError(f"plan names table {t!r}, but the tables are numbered 0 to {tables - 1}")
        if placement != "rows" and (type(placement) is not int or not 0 <= placement < ranks):
            raise ValueError(f"plan[{t}] must be 'rows' or a rank from 0 to {ranks - 1}, not {placement!r}")


def block_size(placement: Placement, rows: int, ranks: int) -> int:
    """The most rows that one rank holds, and at least 1."""
    return max(1, -(-rows // ranks) if placement == "rows" else rows)


def rows_on(rank: int, placement: Placement, rows: int, ranks: int) -> range:
    if placement != "rows":
        return range(rows if placement == rank else 0)
    size = block_size(placement, rows, ranks)
    return range(min(rank * size, rows), min((rank + 1) * size, rows))
