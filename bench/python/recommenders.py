"""A training step on a recommender's traffic, beside fbgemm_gpu's; and what each further table costs."""

import importlib
import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from kit.cases import Shape
from kit.traffic import draw_batch
from measure import Case, Contender, Setup, compare
from torch import Tensor, nn

import kern
from kern.torch import EmbeddingBags

RATE, EPSILON, TOLERANCE = 0.01, 1e-4, 1e-4
LARGEST_TABLE, SMALLEST_TABLE = 1 << 20, 300
FAMILIES = {"py_real_forward": [0], "py_real_backward": [1], "py_real_step": [0, 1]}


def recommender(tables: int, batch: int, dims: tuple[int, ...], lengths: tuple[int, ...]) -> Shape:
    """The tables shrink geometrically, and take their dimensions and mean lengths from two cycles."""
    shares = [(SMALLEST_TABLE / LARGEST_TABLE) ** (t / (tables - 1)) for t in range(tables)]
    rows = tuple(int(LARGEST_TABLE * share) // 16 * 16 for share in shares)
    return Shape(rows, (dims * tables)[:tables], (lengths * tables)[:tables], batch, is_ragged=True)


# Those of bench/embedding/recommenders.c.
RECOMMENDERS = {
    "clicks": recommender(26, 2048, dims=(64,), lengths=(1,)),
    "ranking": recommender(42, 512, dims=(128, 32, 160, 16, 64, 96), lengths=(10, 1, 20, 1, 5, 1, 30)),
    "retrieval": recommender(10, 1024, dims=(128, 96), lengths=(40, 1, 15)),
    "wide": recommender(100, 128, dims=(16, 32, 48), lengths=(1, 3, 1, 8)),
}


class Trainer:
    """Steps a module that updates its tables in the backward."""

    out: Tensor

    def __init__(self, module: nn.Module, shape: Shape, device: torch.device) -> None:
        self.module, self.shape, self.device = module, shape, device
        # Eighths add up exactly in any order.
        self.gradient = torch.randint(-8, 9, (shape.batch, sum(shape.dims)), device=device) / 8
        self.draw()

    def draw(self) -> None:
        self.batch = draw_batch(self.shape, "log_uniform", self.device)

    def forward(self) -> Tensor:
        self.out = self.module(self.batch.indices, self.batch.offsets)
        return self.out

    def backward(self) -> None:
        self.out.backward(self.gradient)  # type: ignore[no-untyped-call]


def kern_module(shape: Shape, device: torch.device) -> EmbeddingBags:
    tables, optimizer = (
        list(zip(shape.rows, shape.dims, strict=True)),
        kern.Optimizer("rowwise_adagrad", epsilon=EPSILON),
    )
    return EmbeddingBags(tables, optimizer=optimizer, learning_rate=RATE, device=device)


def fbgemm_module(like: EmbeddingBags) -> nn.Module:
    tbe: Any = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for shape in like.tables],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
    )
    for theirs, ours in zip(module.split_embedding_weights(), like.weights, strict=True):
        theirs.copy_(ours.detach())
    assert isinstance(module, nn.Module)
    return module


def trainers(shape: Shape, setup: Setup) -> dict[str, Trainer]:
    """kern's, and fbgemm_gpu's if that is installed. Their lookups are compared before and after a step."""
    ours = Trainer(module := kern_module(shape, setup.device), shape, setup.device)
    if setup.device.type != "cpu" or not importlib.util.find_spec("fbgemm_gpu"):
        return {"kern": ours}
    theirs = Trainer(fbgemm_module(module), shape, setup.device)
    theirs.batch, theirs.gradient = ours.batch, ours.gradient
    for what in "output", "update":
        compare(f"the {what} of fbgemm_gpu", ours.forward(), theirs.forward(), TOLERANCE)
        ours.backward()
        theirs.backward()
    return {"kern": ours, "fbgemm_gpu": theirs}


def steps_on_fresh_batches(shape: Shape, setup: Setup) -> dict[str, Contender]:
    return {name: Contender([t.forward, t.backward], t.draw) for name, t in trainers(shape, setup).items()}


def repeated_calls(shape: Shape, setup: Setup) -> dict[str, Contender]:
    def step(trainer: Trainer) -> None:
        trainer.forward()
        trainer.backward()

    return {name: Contender([t.forward, partial(step, t)]) for name, t in trainers(shape, setup).items()}


def cases(setup: Setup) -> Iterator[Case]:
    for name, shape in RECOMMENDERS.items():
        make = partial(steps_on_fresh_batches, shape.shrunk() if setup.smoke else shape, setup)
        yield Case(FAMILIES, name, "real traffic", make)
    # Each table has one bag of one, so a hundredth of the difference is what a table costs by itself.
    for tables in 1, 101:
        make = partial(
            repeated_calls, Shape.of_equal_tables(tables, rows=100, dim=16, length=1, batch=1), setup
        )
        yield Case(
            {"py_tables_forward": [0], "py_tables_step": [1]}, f"T={tables}", "one lookup a table", make
        )
