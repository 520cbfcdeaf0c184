"""Jagged arrays: segments of varying length, such as the bags of a batch. See docs/sparse.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic

from kern import _native
from kern._errors import wrong_type
from kern._types import Array, Kind


@dataclass(slots=True, eq=False)
class Jagged(Generic[Kind]):
    """All the segments of the first feature, then as many of the second, and so on.

    Args:
        values: Of any type. The first dimension counts them, so each may be a row.
        offsets: Where each segment starts, and then where the last ends. int32 or int64.
        lengths: In place of `offsets`. A result has the kind of bounds that its input has.
        weights: A float32 for each value, which moves with it.
    """

    values: Kind
    offsets: Kind | None = None
    _: KW_ONLY
    lengths: Kind | None = None
    weights: Kind | None = None
    features: int = 1


def _bounds(offsets: Any, lengths: Any) -> tuple[Any, str]:
    if (offsets is None) == (lengths is None):
        raise ValueError("give either offsets or lengths")
    return (offsets, "offsets") if lengths is None else (lengths, "lengths")


def _parts(array: Jagged[Any], name: str = "array") -> tuple[Any, Any, str]:
    if not isinstance(array, Jagged):
        raise wrong_type(name, array, "a kern.Jagged")
    return array.values, *_bounds(array.offsets, array.lengths)


def _outputs(out: Jagged[Any] | None, form: str) -> tuple[Any, Any, Any] | None:
    if out is None:
        return None
    values, bounds, own_form = _parts(out, "out")
    if own_form != form:
        raise ValueError(f"out must have {form}, as the input has")
    return values, bounds, out.weights


def _result(made: tuple[Any, Any, Any], form: str, features: int, out: Jagged[Kind] | None) -> Jagged[Kind]:
    values, bounds, weights = made
    if out is None:
        return Jagged(values, weights=weights, features=features, **{form: bounds})
    out.weights, out.features = weights, features
    return out


def _count(count: int | None, out: Any, bounds: Any, form: str) -> int:
    if count is not None:
        return count
    return int(out.shape[0] if out is not None else bounds[-1] if form == "offsets" else bounds.sum())


# ---- Bounds and indices ----


def lengths_to_offsets(lengths: Kind, *, out: Kind | None = None) -> Kind:
    """Turns n lengths into n + 1 offsets that start at 0. A matrix is converted row by row."""
    return _native.lengths_to_offsets(lengths, out)


def offsets_to_lengths(offsets: Kind, *, out: Kind | None = None) -> Kind:
    """The reverse of lengths_to_offsets(), for offsets that may start above 0."""
    return _native.offsets_to_lengths(offsets, out)


def invert_permutation(permutation: Kind, *, out: Kind | None = None) -> Kind:
    """The array that has i at `permutation[i]`."""
    return _native.invert_permutation(permutation, out)


def jagged_ranges(
    offsets: Kind | None = None,
    *,
    lengths: Kind | None = None,
    firsts: Array | None = None,
    picks: Array | None = None,
    count: int | None = None,
    out: Kind | None = None,
) -> Kind:
    """Numbers the values of segment s from 0, from `firsts[s]`, or from `firsts[picks[s]]`.

    `count` is the length of the result. Without it or `out`, a call on CUDA waits to learn it.
    """
    bounds, form = _bounds(offsets, lengths)
    ranges: Kind = _native.jagged_ranges(bounds, form, _count(count, out, bounds, form), firsts, picks, out)
    return ranges


def jagged_sum(array: Jagged[Kind], *, out: Kind | None = None) -> Kind:
    """The sum of all the elements of each segment. Floats are added in their order, in float32."""
    sums: Kind = _native.jagged_sum(*_parts(array), out)
    return sums


# ---- From jagged arrays to another ----


def _sources(arrays: Sequence[Jagged[Any]]) -> list[tuple[Any, ...]]:
    return [(*_parts(array, "each of arrays"), array.features, array.weights) for array in arrays]


def _joined_features(sources: list[tuple[Any, ...]], padded_batch: int) -> int:
    batches = {(bounds.shape[-1] - (form == "offsets")) // n for _, bounds, form, n, _ in sources if n}
    return sum(n for _, _, _, n, _ in sources) if padded_batch or len(batches) == 1 else 1


def jagged_concat(
    arrays: Sequence[Jagged[Kind]], *, padded_batch: int = 0, out: Jagged[Kind] | None = None
) -> Jagged[Kind]:
    """Joins arrays, in the first one's types. If any has weights, the values of the others get 1.

    The result has all their features if those have one batch, as they do once empty segments have brought
    each up to a `padded_batch`. Otherwise it is one feature.
    """
    sources = _sources(arrays)
    form = sources[0][2] if sources else "offsets"
    made = _native.jagged_concat(sources, padded_batch, _outputs(out, form))
    return _result(made, form, _joined_features(sources, padded_batch), out)


def _pick(
    binding: Callable[..., Any],
    array: Jagged[Kind],
    indices: Array,
    count: int | None,
    out: Jagged[Kind] | None,
) -> tuple[tuple[Any, Any, Any], str]:
    values, bounds, form = _parts(array)
    outputs = _outputs(out, form)
    count = outputs[0].shape[0] if count is None and outputs else count
    return binding(values, bounds, form, array.features, array.weights, indices, form, count, outputs), form


def jagged_permute(
    array: Jagged[Kind], permutation: Any, *, count: int | None = None, out: Jagged[Kind] | None = None
) -> Jagged[Kind]:
    """Makes feature f a copy of feature `permutation[f]`. Features may be repeated or left out.

    `count` is the room for the result's values. Without it or `out`, a call on CUDA waits to learn it.
    """
    return _result(*_pick(_native.jagged_permute, array, permutation, count, out), permutation.shape[0], out)


def jagged_select(
    array: Jagged[Kind], indices: Array, *, count: int | None = None, out: Jagged[Kind] | None = None
) -> Jagged[Kind]:
    """Makes segment i of each feature a copy of its segment `indices[i]`.

    `count` is as in jagged_permute().
    """
    return _result(*_pick(_native.jagged_select, array, indices, count, out), array.features, out)


def jagged_select_backward(
    array: Jagged[Any], indices: Array, gradient: Kind, *, out: Kind | None = None
) -> Kind:
    """The gradient of `array.values`, given that of the values that jagged_select() gave."""
    values, bounds, form = _parts(array)
    return _native.jagged_select_backward(
        gradient, bounds, form, array.features, indices, values.shape[0], out
    )


# ---- Between jagged and dense arrays ----


def jagged_to_dense(
    array: Jagged[Kind], width: int | Sequence[int], *, padding: float = 0, out: Kind | None = None
) -> Kind:
    """Cuts or pads each segment to `width` values, and gives segments x width of them.

    With a width for each feature, the padded segments follow each other along the result's first dimension.
    """
    sizes = (None, width) if isinstance(width, Sequence) else (width, None)
    if isinstance(width, Sequence) and len(width) != getattr(array, "features", len(width)):
        raise ValueError(f"there are {len(width)} widths, but {array.features} features")
    dense: Kind = _native.jagged_to_dense(*_parts(array), *sizes, padding, out)
    return dense


def dense_to_jagged(
    dense: Kind,
    offsets: Array | None = None,
    *,
    lengths: Array | None = None,
    widths: Sequence[int] | None = None,
    count: int | None = None,
    out: Kind | None = None,
) -> Kind:
    """The values that jagged_to_dense() padded, and 0 for those that it cut. It is also that call's gradient.

    `widths` are needed if each feature had its own. `count` is as in jagged_ranges().
    """
    bounds, form = _bounds(offsets, lengths)
    return _native.dense_to_jagged(dense, bounds, form, widths, _count(count, out, bounds, form), out)


def jagged_product(array: Jagged[Kind], vectors: Array, *, out: Kind | None = None) -> Kind:
    """Weighs the values of each segment by a vector for each head, and sums them.

    `vectors` is segments x heads x width, and a value has heads x D elements. The result is
    segments x heads x D.
    """
    product: Kind = _native.jagged_product(*_parts(array), vectors, out)
    return product


def jagged_product_backward(
    array: Jagged[Kind],
    vectors: Array,
    gradient: Array,
    *,
    out: tuple[Kind | None, Kind | None] | None = None,
) -> tuple[Kind, Kind]:
    """The gradients of `array.values` and of `vectors`, given that of the product."""
    gradients: tuple[Kind, Kind] = _native.jagged_product_backward(*_parts(array), vectors, gradient, out)
    return gradients
