"""Checkpoints that move between the libraries, in both directions, with the optimizer's state.

Each library trains and saves, then loads what the other saved into a new model, and trains on. That must give
the results of a run that was never interrupted.
"""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from harness import running, swap_files, workflow
from plain_training import train_unsharded
from sharded_training import Trainer
from training_jobs import RANKS, STEPS, Job

FIRST_STEPS, LATER_STEPS = range(STEPS), range(STEPS, 2 * STEPS)


def state_of(trainer):
    return {"model": trainer.model.state_dict(), "optimizer": trainer.model.fused_optimizer.state_dict()}


def save_together(state, folder):
    dcp.save(state, checkpoint_id=folder)


def load_together(state, folder):
    dcp.load(state, checkpoint_id=folder)
    return state


def save_each_rank(state, folder):
    torch.save(state, folder / f"{dist.get_rank()}.pt")


def load_each_rank(state, folder):
    return torch.load(folder / f"{dist.get_rank()}.pt", weights_only=False)


TOGETHER = {"save": save_together, "load": load_together}
EACH_RANK = {"save": save_each_rank, "load": load_each_rank}
ADAGRAD = {"optimizer": EmbOptimType.EXACT_ADAGRAD}


@workflow(
    ranks=RANKS,
    cases={
        "distributed": TOGETHER | {"sharding": "mixed_with_columns"},
        "distributed_resharded": TOGETHER | ADAGRAD | {"sharding": "column_wise", "new_sharding": "row_wise"},
        "distributed_sequence": TOGETHER
        | {"sharding": "table_wise", "new_sharding": "row_wise", "pooling": "sequence"},
        "torch_save": EACH_RANK | {"sharding": "mixed_with_columns"},
        "torch_save_adagrad": EACH_RANK | ADAGRAD | {"sharding": "mixed"},
    },
    control={"with_optimizer": False},
)
def checkpoint(save, load, sharding, new_sharding=None, with_optimizer=True, **settings):
    first = Trainer(Job(sharding, **settings))
    first.train(FIRST_STEPS)
    theirs = swap_files(lambda folder: save(state_of(first), folder))

    resumed = Trainer(Job(new_sharding or sharding, **settings))
    # torch.distributed.checkpoint loads in place, so the control must hide the optimizer from it.
    state = load(state_of(resumed) if with_optimizer else {"model": resumed.model.state_dict()}, theirs)
    resumed.model.load_state_dict(state["model"])
    if with_optimizer:
        resumed.model.fused_optimizer.load_state_dict(state["optimizer"])
    results = resumed.train(LATER_STEPS)
    if with_optimizer:
        torch.testing.assert_close(results, first.train(LATER_STEPS), rtol=0, atol=1e-5)
    return results


ADAM = {"sharding": "mixed", "optimizer": EmbOptimType.ADAM}


@workflow(
    ranks=RANKS,
    cases={"distributed": TOGETHER, "torch_save": EACH_RANK},
    reference=lambda save, load: train_unsharded(**ADAM),  # FBGEMM refuses Adam on a CPU
    control={"step": 0},
)
def checkpoint_of_adam(save, load, step=1):
    first, resumed = Trainer(Job(**ADAM)), Trainer(Job(**ADAM))
    outputs = first.train([0])["outputs"]
    folder = running.folder("kern") / f"step-{step}"
    folder.mkdir(exist_ok=True)
    save(state_of(first), folder)
    state = load(state_of(resumed), folder)
    resumed.model.load_state_dict(state["model"])
    resumed.model.fused_optimizer.load_state_dict(state["optimizer"])
    with pytest.raises(RuntimeError, match="set_optimizer_step"):
        resumed.train([1])
    resumed.optimizer.set_optimizer_step(step)
    results = resumed.train(range(1, STEPS))
    return results | {"outputs": outputs + results["outputs"]}
