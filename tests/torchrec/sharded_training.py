"""Runs a job of training_jobs.py on TorchRec's DistributedModelParallel."""

import dataclasses

import torch
import torch.distributed as dist
import torchrec
from torch import nn
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import EnumerableShardingSpec, ShardingPlan, ShardMetadata
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter
from training_jobs import ROWS, STEPS, TABLE_OF, Job

CPU, META = torch.device("cpu"), torch.device("meta")


def table_column_wise(ranks):
    """TorchRec has no helper for this type, whose shards are those of column_wise()."""
    by_columns = plans.column_wise(ranks)
    return lambda *arguments: dataclasses.replace(by_columns(*arguments), sharding_type="table_column_wise")


def grid_shard(*arguments):
    """Two blocks of columns, each cut by rows. TorchRec's helper leaves narrow tables in one block."""
    by_rows = plans.table_row_wise(0)(*arguments)
    shards = [
        ShardMetadata([part.shard_offsets[0], block * width], [part.shard_sizes[0], width], part.placement)
        for block in range(2)
        for part in by_rows.sharding_spec.shards
        for width in [part.shard_sizes[1] // 2]
    ]
    return dataclasses.replace(
        by_rows,
        sharding_type="grid_shard",
        sharding_spec=EnumerableShardingSpec(shards),
        ranks=by_rows.ranks * 2,
    )


# The sharding of each table. The plans are manual, since the planner offers few of them on a CPU.
PLANS = {
    "data_parallel": [plans.data_parallel()] * 3,
    "table_wise": [plans.table_wise(1), plans.table_wise(0), plans.table_wise(1)],
    "row_wise": [plans.row_wise()] * 3,
    "column_wise": [plans.column_wise([0, 1]), plans.column_wise([1, 0]), plans.column_wise([1, 1])],
    "table_row_wise": [plans.table_row_wise(0)] * 3,
    "table_column_wise": [table_column_wise([0, 1]), table_column_wise([1, 0]), table_column_wise([0, 1])],
    "grid_shard": [grid_shard] * 3,
    "mixed": [plans.row_wise(), plans.table_wise(1), plans.table_wise(0)],
    "without_row_wise": [plans.table_wise(1), plans.column_wise([1, 0]), plans.data_parallel()],
    "mixed_with_columns": [plans.row_wise(), plans.column_wise([1, 0]), plans.data_parallel()],
}


class Model(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, features):
        return self.tables(features)


def table_settings(job, table):
    features = [feature for feature in TABLE_OF if TABLE_OF[feature] == table]
    return {
        "name": table,
        "num_embeddings": ROWS[table],
        "embedding_dim": job.dim(table),
        "feature_names": features,
    }


def fused_params(job):
    return {"optimizer": job.optimizer, "learning_rate": job.rate, "eps": 1e-3, **job.options}


def collection_and_sharder(job):
    options = {"fused_params": fused_params(job), **job.sharder_options}
    if job.pooling == "sequence":
        tables = [torchrec.EmbeddingConfig(**table_settings(job, table)) for table in ROWS]
        return torchrec.EmbeddingCollection(tables, device=META), EmbeddingCollectionSharder(**options)
    poolings = {table: torchrec.PoolingType[job.pooling_of(table).upper()] for table in ROWS}
    tables = [torchrec.EmbeddingBagConfig(**table_settings(job, t), pooling=poolings[t]) for t in ROWS]
    collection = torchrec.EmbeddingBagCollection(tables, is_weighted=job.weighted, device=META)
    return collection, EmbeddingBagCollectionSharder(**options)


def shard(collection, sharder, sharding, kernel="fused"):
    shardings = dict(zip(ROWS, PLANS[sharding], strict=True))
    plan = plans.construct_module_sharding_plan(collection, shardings, sharder, device_type="cpu")
    for table in plan.values():
        table.compute_kernel = "dense" if table.sharding_type == "data_parallel" else kernel
    return DistributedModelParallel(
        Model(collection), device=CPU, plan=ShardingPlan({"tables": plan}), sharders=[sharder]
    )


def local_parts(tensor):
    """Each part that this rank holds, with its place in the whole tensor."""
    if not isinstance(tensor, ShardedTensor):
        return [(tensor.detach(), ...)]
    return [
        (
            part.tensor.detach(),
            tuple(
                map(
                    lambda at, size: slice(at, at + size),
                    part.metadata.shard_offsets,
                    part.metadata.shard_sizes,
                )
            ),
        )
        for part in tensor.local_shards()
    ]


def whole(tensor):
    result = torch.zeros(tensor.size(), dtype=tensor.dtype)
    for part, place in local_parts(tensor):
        result[place] = part
    if isinstance(tensor, ShardedTensor):
        dist.all_reduce(result)
    return result


def weights_of(model):
    """The tables, by their names."""
    state = model.state_dict()
    return {
        key.split(".")[-2]: state[key]
        for key in state
        if key.split(".")[-2] in ROWS and key.endswith(".weight")
    }


def set_weights(model, weights):
    for table, tensor in weights_of(model).items():
        for part, place in local_parts(tensor):
            part.copy_(weights[table][place])


def whole_weights(model):
    return {table: whole(tensor) for table, tensor in sorted(weights_of(model).items())}


def whole_state(model):
    """The fused optimizer's state. A rank lists only the tables of which it holds a part."""
    parts = [
        (key, tuple(tensor.size()), local_parts(tensor))
        for state in model.fused_optimizer.state_dict()["state"].values()
        for key, tensor in state.items()
    ]
    parts_of_ranks = [None] * dist.get_world_size()
    dist.all_gather_object(parts_of_ranks, parts)
    state = {}
    for parts in parts_of_ranks:
        for key, shape, pieces in parts:
            for part, place in pieces:
                state.setdefault(key, torch.zeros(shape))[place] = part
    return state


def keyed_jagged_tensor(batch):
    bags = list(batch.values())
    options = {}
    if bags[0].weights is not None:
        options["weights"] = torch.cat([each.weights for each in bags])
    if bags[0].bag_of_sample is not None:
        options["stride_per_key_per_rank"] = [[len(each.lengths)] for each in bags]
        options["inverse_indices"] = list(batch), torch.stack([each.bag_of_sample for each in bags])
    ids, lengths = torch.cat([each.ids for each in bags]), torch.cat([each.lengths for each in bags])
    return torchrec.KeyedJaggedTensor(list(batch), ids, lengths=lengths, **options)


def by_feature(output):
    output = output.wait()
    return {
        feature: output[feature].values() if isinstance(output, dict) else output[feature]
        for feature in TABLE_OF
    }


class Trainer:
    def __init__(self, job):
        self.job = job
        collection, sharder = collection_and_sharder(job)
        for name, table in collection.named_parameters():
            table.requires_grad_(name.split(".")[-2] not in job.frozen)
        self.model = shard(collection, sharder, job.sharding, job.kernel)
        set_weights(self.model, job.first_weights())
        self.optimizer = CombinedOptimizer([self.model.fused_optimizer])
        replicated = dict(in_backward_optimizer_filter(self.model.named_parameters()))
        if replicated:
            sgd = KeyedOptimizerWrapper(replicated, lambda parameters: torch.optim.SGD(parameters, job.rate))
            self.optimizer = CombinedOptimizer([self.model.fused_optimizer, sgd])

    def train(self, steps):
        rank, outputs = dist.get_rank(), []
        for step in steps:
            self.optimizer.zero_grad()
            batch = self.job.batch(step, rank)
            batch = dict(reversed(batch.items())) if self.job.reverses_keys else batch
            output = by_feature(self.model(keyed_jagged_tensor(batch)))
            self.job.loss(output, step, rank).backward()
            self.optimizer.step()
            outputs.append({feature: tensor.detach() for feature, tensor in output.items()})
        return {"outputs": outputs, "weights": whole_weights(self.model), "state": whole_state(self.model)}


def train_sharded(**settings):
    return Trainer(Job(**settings)).train(range(STEPS))
