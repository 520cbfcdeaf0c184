"""Trains a DLRM recommender on a click log, with its tables sharded over the ranks. Start it with torchrun:

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 python/examples/dlrm.py clicks.tsv
"""

import argparse
import gc
import math
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from click_log import BadLogError, ClickLog, read_log
from torch import Tensor, nn
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.nn.parallel import DistributedDataParallel

import kern
from kern.torch.distributed import ShardedEmbeddingBags

# Adagrad's first step is rate * g / (|g| + EPSILON), which magnifies the rounding error of a g near 0 by
# up to rate / EPSILON. With the usual 1e-8, runs on different numbers of ranks soon drift apart.
EPSILON = 1e-4


class DLRM(nn.Module):
    """Its activation is smooth, since at ReLU's corner a rounding error turns a gradient on or off."""

    def __init__(self, log: ClickLog, options: argparse.Namespace, device: torch.device) -> None:
        super().__init__()
        self.dim = dim = options.dim
        vectors = 1 + len(log.columns)
        self.pairs = torch.tril_indices(vectors, vectors, -1, device=device)
        self.bottom = nn.Sequential(
            nn.Linear(log.numbers.shape[1], 32), nn.GELU(), nn.Linear(32, dim), nn.GELU()
        ).to(device)
        self.top = nn.Sequential(nn.Linear(dim + len(self.pairs[0]), 64), nn.GELU(), nn.Linear(64, 1)).to(
            device
        )
        self.bags = ShardedEmbeddingBags(
            [(column.rows, dim) for column in log.columns],
            pooling=options.pooling,
            optimizer=kern.Optimizer("adagrad", epsilon=EPSILON),
            learning_rate=options.rate,
            device=device,
        )
        for table in self.bags.weights:
            table *= 0.03

    def forward(self, numbers: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
        """Gives each sample's logit."""
        dense = self.bottom(numbers)
        vectors = torch.unflatten(torch.cat([dense, self.bags(indices, offsets)], 1), 1, (-1, self.dim))
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.top(torch.cat([dense, products], 1))
        return logits[:, 0]


class Trainer:
    """Every rank has the whole log, and takes its share of each batch."""

    def __init__(self, log: ClickLog, options: argparse.Namespace, device: torch.device) -> None:
        torch.manual_seed(options.seed)
        self.log, self.options, self.device = log, options, device
        self.model = DistributedDataParallel(DLRM(log, options, device))
        self.optimizer = torch.optim.Adagrad(self.model.parameters(), options.rate, eps=EPSILON)
        self.batches = in_batches(range(log.split), options.batch)
        self.step = 0

    def predict(self, batch: range) -> tuple[Tensor, Tensor]:
        """The logits and the labels of this rank's share."""
        rank, ranks = dist.get_rank(), dist.get_world_size()
        share = batch[len(batch) * rank // ranks : len(batch) * (rank + 1) // ranks]
        logits = self.model(*(x.to(self.device) for x in self.log.inputs(share)))
        return logits, self.log.labels[share.start : share.stop].to(self.device)

    def learn(self, batch: range) -> Tensor:
        # Gradients are averaged over the ranks, and this makes that the batch's mean even if shares differ.
        loss = nn.functional.binary_cross_entropy_with_logits(*self.predict(batch), reduction="sum")
        loss = loss * dist.get_world_size() / len(batch)
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)  # which also updates the tables
        self.optimizer.step()
        self.step += 1
        return loss.detach()

    def finish_epoch(self, last_step: int) -> float:
        """Learns the log in its order, which is that of time, and gives the mean loss."""
        batches = self.batches[self.step % len(self.batches) :][: last_step - self.step]
        loss = torch.stack([self.learn(batch) for batch in batches]).mean() / dist.get_world_size()
        dist.all_reduce(loss)
        return float(loss)

    @torch.no_grad()
    def held_out_auc(self) -> str:
        if len(set(self.log.labels[self.log.split :].tolist())) < 2:
            return "undefined"
        samples = range(self.log.split, len(self.log.labels))
        logits, labels = zip(*map(self.predict, in_batches(samples, self.options.batch)), strict=True)
        shares: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shares, torch.stack([torch.cat(logits), torch.cat(labels)]).cpu())
        return f"{kern.auc(*torch.cat(shares, 1)):.4f}"

    def settings(self) -> str:
        """What must stay the same for a run to go on. The ranks and the device need not."""
        flags = (f"--{name} {getattr(self.options, name)}" for name in ("dim", "pooling", "batch", "rate"))
        tokens = [column.rows for column in self.log.columns]
        shape = f"{self.log.split} rows, {self.log.numbers.shape[1]} numbers and {tokens} tokens"
        return f"{' '.join(flags)} on {shape}"

    def state(self) -> dict[str, Any]:
        model, optimizer = self.model.module.state_dict(), self.optimizer.state_dict()["state"]
        return {"model": model, "optimizer": optimizer, "step": self.step, "settings": self.settings()}

    def save(self, folder: Path) -> None:
        path = folder / f"step-{self.step}"
        try:
            state_dict_saver.save(self.state() | {"log": self.log.digest}, checkpoint_id=path)
        except CheckpointException as error:
            sys.exit(f"dlrm: cannot write {path}: {first_failure(error)}")
        say(f"Saved {path}")

    def resume(self, folder: Path) -> None:
        """Loads the latest checkpoint that is complete, if there is one. Its `.metadata` is written last."""
        paths = [file.parent for file in folder.glob("step-*/.metadata") if file.parent.name[5:].isdecimal()]
        if not paths:
            return
        path = max(paths, key=lambda path: int(path.name[5:]))
        saved = load({"settings": "", "log": ""}, path, in_part=True)  # version 1 has no "log"
        if saved["settings"] != self.settings():
            sys.exit(f"dlrm: {path} was trained with {saved['settings']}, not with {self.settings()}")
        if saved["log"] not in ("", self.log.digest):
            sys.exit(f"dlrm: {path} was trained on another log; give that one, or other --checkpoints")
        state = load(self.state(), path)  # in place, which is all that the optimizer's tensors need
        self.model.module.load_state_dict(state["model"])
        self.step = state["step"]
        say(f"Resumed from {path}")


def in_batches(samples: range, size: int) -> list[range]:
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def load(state: dict[str, Any], path: Path, *, in_part: bool = False) -> dict[str, Any]:
    """With `in_part`, an entry that the checkpoint lacks keeps its value."""
    planner = DefaultLoadPlanner(allow_partial_load=in_part)
    try:
        state_dict_loader.load(state, checkpoint_id=path, planner=planner)
    except CheckpointException as error:
        sys.exit(f"dlrm: cannot read {path}; remove it to use an earlier one: {first_failure(error)}")
    return state


def first_failure(error: CheckpointException) -> str:
    cause, _ = next(iter(error.failures.values()))
    return str(cause) or type(cause).__name__


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def train(log: ClickLog, options: argparse.Namespace, device: torch.device) -> None:
    trainer = Trainer(log, options, device)
    say(f"Training on {log.split} rows, with {dist.get_world_size()} ranks: {trainer.model.module.bags.plan}")
    if options.checkpoints:
        trainer.resume(options.checkpoints)
    last_step = options.steps or options.epochs * len(trainer.batches)
    while trainer.step < last_step:
        loss = trainer.finish_epoch(last_step)
        if not math.isfinite(loss):
            sys.exit("dlrm: training diverged; try a lower --rate")
        say(f"step {trainer.step} of {last_step}: loss {loss:.4f}")
        if options.checkpoints:
            trainer.save(options.checkpoints)
    say(f"AUC {trainer.held_out_auc()} on the {len(log.labels) - log.split} held-out rows")


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("log", type=Path, help="as in docs/examples.md; its last tenth is held out")
    add(
        "--device", choices=["cpu", "cuda"], default="cpu", help="with cuda, each rank takes a GPU of its own"
    )
    add("--dim", type=int, default=16, help="of the tables (default: %(default)s)")
    add("--pooling", choices=["sum", "mean"], default="sum", help="(default: %(default)s)")
    add("--batch", type=int, default=250, help="of all ranks together (default: %(default)s)")
    add("--rate", type=float, default=0.03, help="Adagrad's (default: %(default)s)")
    add("--seed", type=int, default=1, help="(default: %(default)s)")
    add("--epochs", type=int, default=2, help="(default: %(default)s)")
    add("--steps", type=int, help="stop after this step instead")
    add(
        "--checkpoints",
        type=Path,
        help="a folder to resume from, and to save in after each epoch and at the end",
    )
    options = parser.parse_args(arguments)
    for name in "dim", "batch", "rate", "epochs", "steps":
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be a positive number, not {value}")
    return options


def main() -> None:
    options = parse_options()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("dlrm: start this with torchrun; --help shows how")
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= torch.cuda.device_count():
            sys.exit(f"dlrm: each rank needs a GPU of its own, and PyTorch finds {torch.cuda.device_count()}")
        torch.cuda.set_device(device)
    try:
        log = read_log(options.log)
    except BadLogError as error:
        sys.exit(f"dlrm: {error}")
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    train(log, options, device)
    gc.collect()  # DistributedDataParallel can deadlock if it outlives its group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
