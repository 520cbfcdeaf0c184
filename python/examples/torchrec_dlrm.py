"""Trains TorchRec's DLRM on a click log. TorchRec plans, shards and pipelines it, and kern runs its tables.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 python/examples/torchrec_dlrm.py clicks.tsv
"""

# The switch must come before TorchRec is imported.
# ruff: noqa: E402
import kern.fbgemm

kern.fbgemm.install()

import argparse
import gc
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from click_log import BadLogError, ClickLog, read_log
from torch import Tensor
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim import Adagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter


def feature_names(log: ClickLog) -> list[str]:
    return [f"C{number + 1}" for number in range(len(log.columns))]


def make_batch(log: ClickLog, samples: range) -> Batch:
    numbers, indices, offsets = log.inputs(samples)
    # The log marks a token that training never saw with -1, which TorchRec has no meaning for.
    is_known = indices >= 0
    known_before = torch.cat([offsets[:1], is_known.cumsum(0)])
    features = KeyedJaggedTensor(feature_names(log), indices[is_known], lengths=known_before[offsets].diff())
    return Batch(numbers, features, log.labels[samples.start : samples.stop])


def training_batches(log: ClickLog, size: int) -> Iterator[Batch]:
    """This rank's batches, in the order of time. The rows after the last whole step are left out."""
    rows_of_a_step = size * dist.get_world_size()
    for step in range(log.split // rows_of_a_step):
        start = step * rows_of_a_step + size * dist.get_rank()
        yield make_batch(log, range(start, start + size))


def held_out_batches(log: ClickLog, size: int) -> Iterator[Batch]:
    """Every rank scores all of these rows."""
    samples = range(log.split, len(log.labels))
    return (make_batch(log, samples[start : start + size]) for start in range(0, len(samples), size))


def make_model(log: ClickLog, options: argparse.Namespace, device: torch.device) -> DistributedModelParallel:
    tables = [
        EmbeddingBagConfig(
            max(column.rows, 1),
            options.dim,
            name,
            feature_names=[name],
            weight_init_min=-0.05,
            weight_init_max=0.05,
        )
        for name, column in zip(feature_names(log), log.columns, strict=True)
    ]
    # The tables take no memory until the plan has placed them.
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    apply_optimizer_in_backward(Adagrad, bags.parameters(), {"lr": options.rate})
    dlrm = DLRM(bags, log.numbers.shape[1], [32, options.dim], [64, 1], dense_device=device)
    return DistributedModelParallel(DLRMTrain(dlrm), device=device)  # which calls TorchRec's planner


def run(pipeline: TrainPipelineSparseDist, batches: Iterator[Batch]) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Gives each batch's loss, logits and labels. The pipeline learns if its model is in training mode."""
    results = []
    while True:
        try:
            results.append(pipeline.progress(batches))
        except StopIteration:
            return results


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def train(log: ClickLog, options: argparse.Namespace, device: torch.device) -> None:
    if log.split < options.batch * dist.get_world_size():
        sys.exit(f"torchrec_dlrm: {log.split} rows are too few for one step; try a lower --batch")
    torch.manual_seed(options.seed)
    model = make_model(log, options, device)
    for tables in model.plan.plan.values():
        for name, table in tables.items():
            say(f"{name}: {table.sharding_type} on ranks {table.ranks}")
    dense = KeyedOptimizerWrapper(
        dict(in_backward_optimizer_filter(model.named_parameters())),
        lambda parameters: torch.optim.Adagrad(parameters, options.rate),
    )
    pipeline = TrainPipelineSparseDist(model, CombinedOptimizer([model.fused_optimizer, dense]), device)

    for epoch in range(options.epochs):
        losses = [loss for loss, _, _ in run(pipeline, training_batches(log, options.batch))]
        loss = torch.stack(losses).mean() / dist.get_world_size()
        dist.all_reduce(loss)
        say(f"epoch {epoch + 1} of {options.epochs}: loss {loss:.4f}")

    model.eval()
    with torch.no_grad():
        _, logits, labels = zip(*run(pipeline, held_out_batches(log, options.batch)), strict=True)
    has_both_labels = len(set(torch.cat(labels).tolist())) == 2
    auc = (
        f"{kern.auc(torch.cat(logits).cpu(), torch.cat(labels).cpu()):.4f}"
        if has_both_labels
        else "undefined"
    )
    say(f"AUC {auc} on the {len(log.labels) - log.split} held-out rows")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("log", type=Path, help="as in docs/examples.md; its last tenth is held out")
    add(
        "--device", choices=["cpu", "cuda"], default="cpu", help="with cuda, each rank takes a GPU of its own"
    )
    add("--dim", type=int, default=16, help="of the tables (default: %(default)s)")
    add("--batch", type=int, default=250, help="of each rank (default: %(default)s)")
    add("--rate", type=float, default=0.06, help="Adagrad's (default: %(default)s)")
    add("--seed", type=int, default=1, help="(default: %(default)s)")
    add("--epochs", type=int, default=2, help="(default: %(default)s)")
    options = parser.parse_args()
    for name in "dim", "batch", "rate", "epochs":
        if not 0 < (value := getattr(options, name)) < math.inf:
            parser.error(f"--{name} must be a positive number, not {value}")
    return options


def main() -> None:
    options = parse_options()
    if "LOCAL_RANK" not in os.environ:
        sys.exit("torchrec_dlrm: start this with torchrun; --help shows how")
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= torch.cuda.device_count():
            sys.exit(f"torchrec_dlrm: each rank needs a GPU, and PyTorch finds {torch.cuda.device_count()}")
        torch.cuda.set_device(device)
    try:
        log = read_log(options.log)
    except BadLogError as error:
        sys.exit(f"torchrec_dlrm: {error}")
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    train(log, options, device)
    gc.collect()  # DistributedDataParallel can deadlock if it outlives its group
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
