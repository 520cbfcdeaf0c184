"""Preparing ids for a lookup: sending them to ranks, removing repeats, finding slots. See docs/sparse.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal

from kern import _native
from kern._errors import wrong_type
from kern._jagged import Jagged, _outputs, _parts
from kern._types import Array, Kind


@dataclass(slots=True, eq=False)
class Buckets(Generic[Kind]):
    """What jagged_bucketize() gives. Those of the last three that it was not asked for are None.

    Args:
        jagged: Rank by rank, each with all the input's segments.
        positions: Each index's place in its segment of the input, in the order of `jagged`.
        destinations: Where each index of the input went.
        owners: The rank of each index of the input.
    """

    jagged: Jagged[Kind]
    positions: Kind | None = None
    destinations: Kind | None = None
    owners: Kind | None = None


def _with_extras(out: Buckets[Any], form: str) -> tuple[Any, ...]:
    values, bounds, weights = _outputs(out.jagged, form) or (None, None, None)
    return values, bounds, weights, out.positions, out.destinations, out.owners


def _with_inverse(unique: Jagged[Any], inverse: Any, form: str) -> tuple[Any, ...]:
    values, bounds, _ = _outputs(unique, form) or (None, None, None)
    return values, bounds, inverse


def jagged_bucketize(
    array: Jagged[Kind],
    ranks: int,
    block_sizes: Sequence[int],
    *,
    block_counts: Sequence[int] | None = None,
    boundaries: Sequence[Sequence[int]] | None = None,
    keep_indices: bool | Sequence[bool] = False,
    feature_batches: Sequence[int] | None = None,
    positions: bool = False,
    destinations: bool = False,
    owners: bool = False,
    out: Buckets[Kind] | None = None,
) -> Buckets[Kind]:
    """Sends index i to rank i // S as i % S, where S is its feature's block size. Weights may be rows.

    Args:
        block_counts: Each feature's blocks, if not one for each rank.
        boundaries: For ranks of uneven size, each feature's `ranks` + 1 first indices, or fewer
            if it has a block size and only the first ranks have its rows.
        keep_indices: Whether indices arrive as they were: for all features, or for each.
        feature_batches: Each feature's number of segments, if they differ. `array.features` is then unused.
    """
    indices, bounds, form = _parts(array)
    if feature_batches is None and len(block_sizes) != array.features:
        raise ValueError(f"there are {len(block_sizes)} block sizes for {array.features} features")
    if out is not None and not isinstance(out, Buckets):
        raise wrong_type("out", out, "a kern.Buckets")
    given = None if out is None else _with_extras(out, form)
    routing = block_sizes, feature_batches, block_counts, boundaries, keep_indices
    made = _native.jagged_bucketize(
        indices, bounds, form, array.weights, ranks, *routing, form, positions, destinations, owners, given
    )
    features = ranks if feature_batches is not None else ranks * array.features
    routed = Jagged(made[0], weights=made[2], features=features, **{form: made[1]})
    return Buckets(routed, positions=made[3], destinations=made[4], owners=made[5])


def jagged_unique(
    array: Jagged[Kind],
    group_sizes: Sequence[int] | None = None,
    *,
    out: tuple[Jagged[Kind], Kind] | None = None,
) -> tuple[Jagged[Kind], Kind]:
    """The distinct indices of each group of features in ascending order, and each index's place among them.

    A group's indices are spread evenly over its segments, without weights. CUDA waits for their number.

    Args:
        group_sizes: How many consecutive features each group has. By default each feature is a group.
        out: Its values have room for all the indices. The result's are a view of their start.
    """
    indices, bounds, form = _parts(array)
    given = None if out is None else _with_inverse(out[0], out[1], form)
    unique, bounds, inverse, count = _native.jagged_unique(
        indices, bounds, form, array.features, group_sizes, given
    )
    return Jagged(unique[:count], features=array.features, **{form: bounds}), inverse


@dataclass(frozen=True, eq=False)
class SlotMap:
    """A hash table in the caller's arrays, which gives raw int64 ids the rows of an embedding table.

    Args:
        ids: The int64 id in each slot. A free slot has -1.
        scores: The highest int32 score that each slot has seen, from -1. Without them nothing is evicted.
        reserved_slots: So many at the end of each bucket are only ever shared.
        eviction: A new id takes the "first" slot that is free or has expired; or a free one, and failing that
            the expired one with the "lowest" score.
        missing: An id without a slot can "share" one that its hash picks, or "skip" the lookup as -1.
    """

    ids: Array
    scores: Array | None = None
    _: KW_ONLY
    max_probes: int = 128
    reserved_slots: int = 0
    eviction: Literal["first", "lowest"] = "first"
    missing: Literal["share", "skip"] = "share"

    def _search(self) -> tuple[Any, ...]:
        return self.ids, self.max_probes, self.reserved_slots, self.missing

    def find(
        self,
        ids: Kind,
        *,
        bucket_starts: Array | None = None,
        bucket_sizes: Array | None = None,
        out: Kind | None = None,
    ) -> Kind:
        """Each id's slot. A bucket, which is given for each id or for none, confines it to some slots."""
        return _native.slots_find(ids, bucket_starts, bucket_sizes, *self._search(), out)

    def insert(
        self,
        ids: Kind,
        scores: Array | None = None,
        *,
        threshold: int = 0,
        admitted: Array | None = None,
        bucket_starts: Array | None = None,
        bucket_sizes: Array | None = None,
        out: tuple[Kind | None, Kind | None] | None = None,
    ) -> tuple[Kind, Kind | None]:
        """Inserts new ids in order. Returns each id's slot, and the slot that it took from another id or -1.

        Args:
            scores: An int32 for each id, if the map has scores. Otherwise the second result is None.
            threshold: A slot has expired, for a new id, if its score is below both this and the id's score.
            admitted: A uint8 for each id. One with a 0 is not inserted, and shares a slot if it has none.
        """
        eviction = self.scores, self.eviction, scores, threshold
        return _native.slots_insert(
            ids, bucket_starts, bucket_sizes, *self._search(), *eviction, admitted, out
        )
