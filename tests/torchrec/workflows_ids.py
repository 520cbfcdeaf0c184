"""The operators that bucketize, find unique indices and hash raw ids, and the modules built on them."""

import itertools

import fbgemm_gpu  # noqa: F401
import torch
from harness import workflow
from torchrec.modules.hash_mc_evictions import HashZchEvictionConfig, HashZchEvictionPolicyName
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.sparse.jagged_tensor import JaggedTensor

ops = torch.ops.fbgemm
CPU = torch.device("cpu")


def raw_ids(count, dtype=torch.int64):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (count,), dtype=dtype)


# ---- Bucketizing ----

RANKS = 3
BOUNDARIES = [[0, 2, 30, 45], [0, 0, 7, 7], [0, 100, 100, 130]]
ROUTINGS = {
    "plain": {},
    "no_blocks": {"block_sizes": [0, 5, 0]},
    "huge_blocks": {"block_sizes": [2**63 // RANKS + 1, 2**46 + 1, 2**61]},
    "more_blocks": {"block_sizes": [4, 0, 9], "total_num_blocks": [6, 12, 3]},
    "uneven": {"block_bucketize_pos": BOUNDARIES},
    "uneven_raw": {
        "block_sizes": [0, 0, 5],
        "block_bucketize_pos": BOUNDARIES,
        "total_num_blocks": [4, 7, 5],
    },
    "kept": {"block_sizes": [0, 5, 20], "keep_orig_idx": True},
    "kept_by_feature": {"keep_orig_idx": True, "keep_orig_idx_per_feature": [False, True, False]},
    "own_batches": {"batch_size_per_feature": [13, 0, 8], "max_B": 13},
}


def routed_batch(dtype, block_sizes=(15, 1, 40), **options):
    lengths = torch.randint(9, (21,), dtype=torch.int32)
    count = int(lengths.sum())
    indices = torch.where(
        torch.rand(count) < 0.7, torch.randint(140, (count,), dtype=dtype), raw_ids(count, dtype)
    )
    named = {"lengths": lengths, "indices": indices, "my_size": RANKS, **options}
    named["block_sizes"] = torch.tensor(block_sizes, dtype=dtype)
    types = {
        "total_num_blocks": dtype,
        "batch_size_per_feature": lengths.dtype,
        "keep_orig_idx_per_feature": torch.bool,
    }
    named |= {name: torch.tensor(named[name], dtype=types[name]) for name in types.keys() & options.keys()}
    if "block_bucketize_pos" in options:
        named["block_bucketize_pos"] = [
            torch.tensor(own, dtype=dtype) for own in options["block_bucketize_pos"]
        ]
    return named, count


@workflow(cases=ROUTINGS)
def bucketize(**options):
    results = []
    for dtype in [torch.int64] + [torch.int32] * (max(options.get("block_sizes", [0])) < 2**31):
        named, count = routed_batch(dtype, **options)
        everything = {"bucketize_pos": True, "sequence": True, **named}
        results += [
            ops.block_bucketize_sparse_features(bucketize_pos=False, sequence=False, **named),
            ops.block_bucketize_sparse_features(weights=torch.rand(count).double(), **everything),
            ops.block_bucketize_sparse_features_inference(
                weights=torch.rand(count), return_bucket_mapping=True, **everything
            ),
            ops.block_bucketize_sparse_features_2d_weights(
                weights=torch.rand(count, 3), weights_dim=3, **everything
            ),
        ]
    return results


@workflow
def bucketize_onto_few_ranks():
    indices, blocks, boundaries = torch.arange(9), torch.tensor([3]), [torch.tensor([0, 5, 8])]
    return ops.block_bucketize_sparse_features(
        torch.tensor([4, 5]), indices, False, True, blocks, 4, block_bucketize_pos=boundaries
    )


@workflow
def bucketize_in_turn():
    lengths = torch.randint(9, (20,))
    count = int(lengths.sum())
    return ops.bucketize_sparse_features(lengths, raw_ids(count), True, RANKS, torch.rand(count))


# ---- Unique indices ----

# TorchRec's embedding collections describe tables in the first way, and its managed collisions in the second.
TABLES = {
    "padded_after": {"first_features": [0, 2, 2, 3, 4]},
    "padded_before": {"first_features": [0, 0, 2, 3, 4]},
}
BATCH = 5


def repeated_indices():
    offsets = ops.asynchronous_complete_cumsum(torch.randint(12, (4 * BATCH,)))
    return offsets, torch.randint(20, (int(offsets[-1]),))


def unique_by_pytorch(first_features):
    offsets, indices = repeated_indices()
    lengths, unique, inverse = [], [], []
    for begin, end in itertools.pairwise(sorted(set(first_features))):
        found, places = indices[offsets[begin * BATCH] : offsets[end * BATCH]].unique(return_inverse=True)
        inverse.append(places + sum(lengths))
        unique.append(found)
        lengths += map(len, found.tensor_split((end - begin) * BATCH))
    return torch.tensor(lengths), torch.tensor([0, *lengths]).cumsum(0), torch.cat(unique), torch.cat(inverse)


@workflow(cases=TABLES, reference=unique_by_pytorch)
def unique_indices(first_features):
    first_rows = torch.tensor([0, 0, 20, 40, 60])
    return ops.jagged_unique_indices(first_rows, torch.tensor(first_features), *repeated_indices())


# ---- Zero-collision hashing ----

SEARCHES = {
    "shared": {},
    "skipped": {"disable_fallback": True},
    "reserved": {"opt_in_prob": 50, "num_reserved_slots": 3},
}


@workflow(cases=SEARCHES)
def hash_reading(**options):
    """The ids lie anywhere, with free slots between them, so searches of every length find some."""
    identities, _ = ops.create_zch_buffer(200, long_type=True)
    ids = torch.cat([raw_ids(300), torch.tensor([-1, 0])])
    identities[torch.randperm(200)[:150], 0] = ids[:150]
    starts = torch.randint(2, ids.shape) * 90
    buckets = {"offsets": starts, "local_sizes": torch.where(starts == 0, 90, 110)}
    return [
        ops.zero_collision_hash(ids, identities, probes, True, readonly=True, **confined, **options)
        for probes in (1, 2, 17, 128, 1000)
        for confined in ({}, buckets)
    ]


def remap(module, ids):
    return module({"f": JaggedTensor(ids, lengths=torch.ones_like(ids))})["f"].values()


SLOTS, BUCKETS, PROBES = 64, 2, 6
POLICIES = {
    "never": {"policy": None},
    "expiry": {"policy": HashZchEvictionPolicyName.SINGLE_TTL_EVICTION},
    "oldest": {"policy": HashZchEvictionPolicyName.LRU_EVICTION},
}


def hashing_module(policy):
    config = policy and HashZchEvictionConfig(features=["f"], single_ttl=5)
    return HashZchManagedCollisionModule(
        SLOTS,
        CPU,
        BUCKETS,
        max_probe=PROBES,
        input_hash_size=0,
        eviction_policy_name=policy,
        eviction_config=config,
    )


def train_and_evaluate(policy, insert):
    """After each step the slots get scores from long ago, so that no result depends on the clock."""
    module, ids, steps = hashing_module(policy), raw_ids(150), []
    for _ in range(4):
        slots, evicted = insert(module, ids[torch.randint(len(ids), (50,))], policy)
        steps.append([slots, evicted, module._hash_zch_identities.data.clone()])
        if policy:
            module._hash_zch_metadata.copy_(torch.randint(1, 9, (SLOTS, 1)))
    module.reset_inference_mode()
    return {"steps": steps, "evaluated": remap(module, ids)}


def insert_by_module(module, ids, policy):
    slots, evicted = remap(module, ids), module.evict()
    return slots, [] if evicted is None else evicted.tolist()


def insert_in_python(module, ids, policy):
    """FBGEMM's operator cannot insert on a CPU, but says where each search starts and what it finds."""
    held, size = module._hash_zch_identities.data.view(-1), SLOTS // BUCKETS
    buckets = {"offsets": ids % BUCKETS * size, "local_sizes": torch.full_like(ids, size)}

    def find(identities):
        return ops.zero_collision_hash(ids, identities.view(-1, 1), PROBES, True, readonly=True, **buckets)[0]

    evicted = []
    for raw, home in zip(ids.tolist(), find(torch.full_like(held, -1)).tolist(), strict=True):
        search = [home // size * size + (home + probe) % size for probe in range(PROBES)]
        free = [slot for slot in search if held[slot] == -1]
        expired = [slot for slot in search if policy and slot not in free and held[slot] not in ids]
        if policy == HashZchEvictionPolicyName.LRU_EVICTION:
            choices = free + sorted(expired, key=lambda slot: int(module._hash_zch_metadata[slot]))
        else:
            choices = [slot for slot in search if slot in free + expired]
        if choices and raw not in held[search]:
            evicted += choices[:1] * (choices[0] in expired)
            held[choices[0]] = raw
    return find(held), sorted(evicted)


@workflow(cases=POLICIES, reference=lambda policy: train_and_evaluate(policy, insert_in_python))
def hashed_collisions(policy):
    return train_and_evaluate(policy, insert_by_module)
