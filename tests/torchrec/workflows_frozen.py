"""Frozen tables. FBGEMM trains them all the same, so the reference is plain PyTorch."""

import pytest
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from harness import workflow
from plain_training import train_unsharded
from sharded_training import Trainer, by_feature, collection_and_sharder, keyed_jagged_tensor, whole_weights
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.optim.clipping import GradientClipping, GradientClippingOptimizer
from torchrec.optim.keyed import KeyedOptimizerWrapper
from training_jobs import RANKS, ROWS, STEPS, Job

SGD = {"optimizer": EmbOptimType.EXACT_SGD}  # which also trains the data-parallel tables
ADAMW = {"optimizer": EmbOptimType.ADAM, "options": {"weight_decay": 0.5}}  # zeros would move its rows
CASES = {
    "beside_others": ADAMW | {"sharding": "row_wise", "frozen": ("films",)},
    "all_of_a_rank": ADAMW | {"sharding": "table_wise", "frozen": ("films",)},
    "columns": ADAMW | {"sharding": "column_wise", "frozen": ("tags",)},
    "sequences": ADAMW | {"sharding": "row_wise", "pooling": "sequence", "frozen": ("users",)},
    "variable_batches": ADAMW
    | {"sharding": "table_wise", "bag_counts": ((3, 2, 6, 1), (1, 4, 2, 5)), "frozen": ("users",)},
    "data_parallel": SGD | {"sharding": "data_parallel", "frozen": ("films",)},
    "all": SGD | {"sharding": "mixed_with_columns", "frozen": tuple(ROWS)},
}


def tables_of(model):
    return {name.split(".")[-2]: parameter for name, parameter in model.named_parameters()}


@workflow(cases=CASES, ranks=RANKS, reference=train_unsharded, control={"frozen": ()})
def frozen_before_sharding(**settings):
    return Trainer(Job(**settings)).train(range(STEPS))


@workflow(cases=CASES, ranks=RANKS, reference=train_unsharded)
def frozen_after_sharding(frozen, **settings):
    """The other tables are frozen for a pass, and must then train as if it had not been."""
    trainer = Trainer(Job(**settings))
    trainer.model.requires_grad_(False)
    loss_of(trainer).backward()
    for table, parameter in tables_of(trainer.model).items():
        assert parameter.grad is None
        parameter.requires_grad = table not in frozen
    return trainer.train(range(STEPS))


def loss_of(trainer):
    job, rank = trainer.job, dist.get_rank()
    return job.loss(by_feature(trainer.model(keyed_jagged_tensor(job.batch(0, rank)))), 0, rank)


@workflow(ranks=RANKS, reference=lambda: Job().first_weights())
def frozen_after_resharding():
    trainer = Trainer(Job("table_wise", frozen=tuple(ROWS), **SGD))
    collection, sharder = collection_and_sharder(trainer.job)
    ranks = {"users": table_wise(0), "films": table_wise(1), "tags": table_wise(1)}
    moved = construct_module_sharding_plan(collection, ranks, sharder, device_type="cpu")
    del moved["tags"]
    trainer.model.module.tables.update_shards(moved, trainer.model._env, torch.device("cpu"))
    loss_of(trainer).backward()
    return whole_weights(trainer.model)


@workflow(cases={kind: {"clipping": GradientClipping(kind)} for kind in ("norm", "value")}, ranks=RANKS)
def clipping_optimizer_with_all_parameters(clipping):
    """TorchRec's own clipping passes over fused tables, as on FBGEMM."""
    trainer = Trainer(Job("mixed_with_columns", **SGD))
    dense = KeyedOptimizerWrapper(dict(trainer.model.named_parameters()), lambda p: torch.optim.SGD(p, 0.1))
    trainer.optimizer = GradientClippingOptimizer(dense, clipping)
    return trainer.train(range(STEPS))


@workflow(ranks=RANKS, reference=lambda: True)
def penalty_and_norm_clipping_are_refused():
    trainer = Trainer(Job("row_wise"))
    with pytest.raises(RuntimeError, match="only its lookups train"):
        (loss_of(trainer) + sum(table.square().sum() for table in trainer.model.parameters())).backward()
    with pytest.raises(RuntimeError, match="cannot reach fused tables"):
        torch.nn.utils.clip_grad_norm_(trainer.model.parameters(), 1.0)
    return True
