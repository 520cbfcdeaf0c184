"""The bindings that bucketize, find unique indices and keep a map of slots."""

import numpy as np
import pytest
import torch

import kern

each_library = pytest.mark.parametrize("array", [np.array, torch.tensor], ids=["numpy", "pytorch"])


@each_library
def test_bucketizes_with_rows_of_weights(array):
    ids = kern.Jagged(array([7, 1, 13, 4]), array([0, 3, 4]), weights=array([[1, 2], [3, 4], [5, 6], [7, 8]]))
    buckets = kern.jagged_bucketize(ids, 2, [5], positions=True, destinations=True, owners=True)
    assert type(buckets.jagged.values) is type(ids.values)
    assert (buckets.jagged.features, buckets.jagged.offsets.tolist()) == (2, [0, 1, 2, 4, 4])
    assert buckets.jagged.values.tolist() == [1, 4, 2, 6]
    assert buckets.jagged.weights.tolist() == [[3, 4], [7, 8], [1, 2], [5, 6]]
    assert buckets.positions.tolist() == [1, 0, 0, 2]
    assert buckets.destinations.tolist() == [2, 0, 3, 1]
    assert buckets.owners.tolist() == [1, 0, 1, 0]


def test_bucketizes_with_options_into_out():
    ids = kern.Jagged(np.array([1, 5, 5, 6]), lengths=np.array([2, 1, 1]))
    out = kern.Buckets(kern.Jagged(np.empty(4, int), lengths=np.empty(6, int)))
    options = {"boundaries": [[0, 2, 9], [0, 6, 9]], "keep_indices": [False, True], "feature_batches": [1, 2]}
    assert kern.jagged_bucketize(ids, 2, [1, 1], **options, out=out).jagged.values is out.jagged.values
    assert (out.jagged.values.tolist(), out.jagged.lengths.tolist()) == ([1, 5, 3, 6], [1, 1, 0, 1, 0, 1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ranks": 0}, "ranks must be"),
        ({"block_sizes": [1, 2]}, "2 block sizes for 1 features"),
        ({"block_counts": [2, 2]}, "block_counts must have an entry for each"),
        ({"boundaries": [[0, 1, 2, 3]]}, r"ranks \+ 1 entries"),
        ({"keep_indices": [True, True]}, "keep_indices must have 1"),
        ({"array": kern.Jagged(np.arange(3), lengths=np.array([2]))}, "cover 2 of the 3"),
        ({"array": kern.Jagged(np.arange(3), np.array([1, 3]))}, "cover 2 of the 3"),
        (
            {"array": kern.Jagged(np.arange(3), np.array([0, 3]), weights=np.ones(2, "f"))},
            "weights must have",
        ),
    ],
)
def test_bucketize_refuses(change, words):
    good = {"array": kern.Jagged(np.arange(3), np.array([0, 3])), "ranks": 2, "block_sizes": [2]}
    with pytest.raises(ValueError, match=words):
        kern.jagged_bucketize(**good | change)


@each_library
def test_finds_unique_indices(array):
    ids = kern.Jagged(array([9, 2, 2, 5, 9, 9]), lengths=array([2, 2, 2]), features=3)
    unique, inverse = kern.jagged_unique(ids, [2, 1])
    assert (unique.values.tolist(), unique.lengths.tolist()) == ([2, 5, 9, 9], [2, 1, 1])
    assert inverse.tolist() == [2, 0, 0, 1, 3, 3]
    out = kern.Jagged(array([0] * 6), lengths=array([0] * 3)), array([0] * 6)
    assert kern.jagged_unique(ids, out=out)[1] is out[1]
    assert out[0].values.tolist() == [2, 9, 2, 5, 9, 0]


def test_a_map_fills_and_then_evicts():
    slots = kern.SlotMap(np.full(3, -1), np.full(3, -1, np.int32), eviction="lowest", missing="skip")
    ids, scores = np.array([10, 2**62, -7, 10, 99]), np.array([5, 3, 4, 6, 9], np.int32)
    first, evicted = slots.insert(ids, scores)
    assert (slots.ids[first[:4]].tolist(), first[4], evicted.max()) == (ids[:4].tolist(), -1, -1)
    assert slots.scores[first[:3]].tolist() == [6, 3, 4]
    second, evicted = slots.insert(ids[4:], scores[4:], threshold=100)
    assert second.tolist() == evicted.tolist() == [first[1]]
    assert slots.find(ids[:2], out=second.repeat(2)).tolist() == [first[0], -1]


def test_an_id_that_is_not_admitted_shares_a_reserved_slot():
    slots = kern.SlotMap(torch.full((8,), -1), reserved_slots=1, missing="skip")
    buckets = {"bucket_starts": torch.tensor([4, 0]), "bucket_sizes": torch.tensor([4, 4])}
    found, evicted = slots.insert(
        torch.tensor([5, 6]), admitted=torch.tensor([1, 0], dtype=torch.uint8), **buckets
    )
    assert (4 <= found[0] < 7, found[1], evicted) == (True, 3, None)
    assert slots.ids._version > 0


def test_a_map_is_written_in_place_or_not_at_all():
    with pytest.raises(ValueError, match="the map's ids"):
        kern.SlotMap(np.full(8, -1)[::2]).insert(np.array([1]))
    with pytest.raises(kern.OutOfRangeError, match="bucket of id 0"):
        kern.SlotMap(np.full(8, -1)).find(
            np.array([1]), bucket_starts=np.array([5]), bucket_sizes=np.array([4])
        )
