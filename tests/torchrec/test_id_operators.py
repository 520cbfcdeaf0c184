"""What the comparisons in workflows_ids.py cannot show: refusals, fakes, and ids that are turned away."""

import pytest
import torch

ops = torch.ops.fbgemm
LENGTHS, IDS = torch.tensor([2, 0, 1, 1]), torch.tensor([7, 7, 3, 12])


def insertion(**options):
    identities, metadata = ops.create_zch_buffer(8, True, long_type=True)
    scores = {
        "metadata": metadata,
        "input_metadata": torch.ones(4, dtype=torch.int32),
        "eviction_threshold": 1,
    }
    return {
        "input": IDS,
        "identities": identities,
        "max_probe": 4,
        "circular_probe": True,
        **scores,
        **options,
    }


@pytest.mark.parametrize(
    "option",
    [
        {"circular_probe": False},
        {"identities": torch.full((8, 1), -1, dtype=torch.int32)},
        {"exp_hours": 3},
        {"runtime_meta": torch.zeros(8, 1, dtype=torch.int64)},
        {"eviction_policy": 2},
    ],
    ids=lambda option: next(iter(option)),
)
def test_hashing_refuses_by_name(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        ops.zero_collision_hash(**insertion(**option))


def test_only_ids_that_opt_in_are_inserted():
    draws = torch.tensor([29, 30, 30, 0], dtype=torch.int32)
    arguments = insertion(opt_in_prob=30, num_reserved_slots=1, opt_in_rands=draws)
    slots, _ = ops.zero_collision_hash(**arguments)
    assert (arguments["identities"][slots, 0].tolist(), slots[2]) == ([7, 7, -1, 12], 7)


def test_unique_keeps_a_bad_index_in_its_table():
    tables = torch.tensor([0, 4, 8]), torch.tensor([0, 1, 2])
    lengths, _, unique, _ = ops.jagged_unique_indices(*tables, torch.tensor([0, 1, 2]), torch.tensor([5, 1]))
    assert (lengths.tolist(), unique.tolist()) == ([1, 1], [5, 1])
    with pytest.raises(NotImplementedError, match="different tables"):
        ops.jagged_unique_indices(tables[0], torch.tensor([0, 2, 2]), torch.tensor([0, 1, 2]), unique)


ROUTING = LENGTHS, IDS, True, True, torch.tensor([4, 5]), 3
CALLS = {
    "block_bucketize_sparse_features": (*ROUTING, torch.rand(4)),
    "block_bucketize_sparse_features_inference": (*ROUTING, None, None, -1, None, True),
    "block_bucketize_sparse_features_2d_weights": (*ROUTING, torch.rand(4, 2), 2),
    "bucketize_sparse_features": (LENGTHS, IDS, False, 3),
    "jagged_unique_indices": (torch.tensor([0, 20]), torch.tensor([0, 1]), torch.tensor([0, 1, 4]), IDS),
    "zero_collision_hash": (IDS, torch.full((8, 1), -1), 4, True, -1, True),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_fake_agrees_with_its_operator(name):
    torch.library.opcheck(
        getattr(ops, name).default, CALLS[name], test_utils=["test_schema", "test_faketensor"]
    )
