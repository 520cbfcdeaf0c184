"""Raw 64-bit ids, which TorchRec's managed collisions map to the rows of sharded tables.

FBGEMM can do none of this on a CPU. The tables here have room for every id, and all their rows start equal.
So wherever an id lands, the results are those of a plain table with one row for each id.
"""

import torch
import torch.distributed as dist
import torchrec
from harness import workflow
from plain_training import train_plain
from sharded_training import (
    CPU,
    META,
    by_feature,
    fused_params,
    keyed_jagged_tensor,
    shard,
    table_settings,
    whole_state,
    whole_weights,
)
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_embedding_modules import (
    ManagedCollisionEmbeddingBagCollection,
    ManagedCollisionEmbeddingCollection,
)
from torchrec.modules.mc_modules import (
    LFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)
from training_jobs import RANKS, RATE, ROWS, STEPS, Job

SLOTS = 128
FIRST_WEIGHT = 0.25
# With deduplication, TorchRec wants the tables' ranges of ids to add up to less than 2^63.
ALL_IDS, FEWER_IDS = 2**63 - 1, 2**54


def sorted_ids(limit):
    return MCHManagedCollisionModule(
        SLOTS, CPU, LFU_EvictionPolicy(), eviction_interval=1, input_hash_size=limit
    )


def hashed_ids(limit):
    assert limit == ALL_IDS
    return HashZchManagedCollisionModule(SLOTS, CPU, total_num_buckets=RANKS, max_probe=SLOTS)


def trained_rows(results):
    """Keeps the rows that took a step, in an order that does not depend on their slots."""
    for table in ROWS:
        key = f"{table}.momentum1"
        order = results["state"][key].argsort(descending=True)[: results["state"][key].count_nonzero()]
        results["weights"][table], results["state"][key] = (
            results["weights"][table][order],
            results["state"][key][order],
        )
    return results


def one_row_for_each_id(mapper, dedup=False, **settings):
    job = Job(**settings)
    weights = {table: torch.full((rows, job.dim(table)), FIRST_WEIGHT) for table, rows in ROWS.items()}
    return trained_rows(train_plain(job, weights, job.batch))


def collection_and_sharder(job, mapper, dedup):
    settings = {"num_embeddings": SLOTS, "init_fn": lambda rows: rows.detach().fill_(FIRST_WEIGHT)}
    config = torchrec.EmbeddingConfig if job.pooling == "sequence" else torchrec.EmbeddingBagConfig
    if job.pooling == "mean":
        settings["pooling"] = torchrec.PoolingType.MEAN
    tables = [config(**table_settings(job, table) | settings) for table in ROWS]
    mappers = ManagedCollisionCollection(
        {table: mapper(FEWER_IDS if dedup else ALL_IDS) for table in ROWS}, tables
    )
    if job.pooling == "sequence":
        sharder = EmbeddingCollectionSharder(fused_params(job), use_index_dedup=dedup)
        collection = torchrec.EmbeddingCollection(tables, device=META)
        return ManagedCollisionEmbeddingCollection(
            collection, mappers
        ), ManagedCollisionEmbeddingCollectionSharder(sharder)
    collection = torchrec.EmbeddingBagCollection(tables, device=META)
    sharder = ManagedCollisionEmbeddingBagCollectionSharder(fused_params=fused_params(job))
    return ManagedCollisionEmbeddingBagCollection(collection, mappers), sharder


@workflow(
    ranks=RANKS,
    cases={
        "sorted": {"mapper": sorted_ids},
        "sorted_sequence": {"mapper": sorted_ids, "pooling": "sequence"},
        "sorted_deduplicated": {"mapper": sorted_ids, "pooling": "sequence", "dedup": True},
        "hashed": {"mapper": hashed_ids},
        "hashed_mean": {"mapper": hashed_ids, "pooling": "mean"},
        "hashed_sequence": {"mapper": hashed_ids, "pooling": "sequence"},
    },
    reference=one_row_for_each_id,
    control={"rate": 2 * RATE},
)
def sharded_collisions(mapper, dedup=False, **settings):
    job, rank, outputs = Job(**settings), dist.get_rank(), []
    model = shard(*collection_and_sharder(job, mapper, dedup), "row_wise")
    generator = torch.Generator().manual_seed(5)
    raw_ids = torch.randint(FEWER_IDS if dedup else ALL_IDS, (max(ROWS.values()),), generator=generator)
    for step in range(STEPS):
        batch = {
            feature: bags._replace(ids=raw_ids[bags.ids]) for feature, bags in job.batch(step, rank).items()
        }
        output = by_feature(model(keyed_jagged_tensor(batch))[0])
        job.loss(output, step, rank).backward()
        outputs.append({feature: tensor.detach() for feature, tensor in output.items()})
    return trained_rows({"outputs": outputs, "weights": whole_weights(model), "state": whole_state(model)})
