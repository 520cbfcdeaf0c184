"""kern.torch.Embedding and kern.torch.EmbeddingBag, beside the layers of torch.nn that they stand in for."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from kit.traffic import zipf_ranks
from measure import Case, Contender, Setup, compare
from torch import Tensor, nn

import kern.torch

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Shape:
    layer: str
    rows: int
    dim: int
    batch: int
    length: int
    is_padded: bool = False  # the second half of each row of ids, on average

    def __str__(self) -> str:
        return (
            f"{self.layer}/{self.rows}x{self.dim},B={self.batch},L={self.length}" + ",padded" * self.is_padded
        )


SHAPES = (
    Shape("EmbeddingBag", 1000, 32, 1, 8),
    Shape("EmbeddingBag", 30_000, 64, 256, 64, is_padded=True),  # a text classifier
    Shape("EmbeddingBag", 100_000, 128, 2048, 20),  # one table of a recommender
    Shape("Embedding", 1000, 32, 1, 8),
    Shape("Embedding", 100_000, 64, 4096, 1),  # matrix factorization
    Shape("Embedding", 30_522, 768, 8, 128),  # BERT's words
)
SMOKE_SHAPES = Shape("EmbeddingBag", 50, 8, 4, 5, is_padded=True), Shape("Embedding", 50, 8, 4, 5)


class Batch:
    def __init__(self, shape: Shape, zipf: bool, device: torch.device) -> None:
        """It takes turns among several batches, so that their rows are not all in the cache."""
        self.shape, self.zipf, self.device = shape, zipf, device
        self.inputs = itertools.cycle([self.draw() for _ in range(16)])
        pooled = shape.layer == "EmbeddingBag"
        self.gradient = torch.randn(shape.batch, *[] if pooled else [shape.length], shape.dim, device=device)

    def draw(self) -> tuple[Tensor, ...]:
        s, device = self.shape, self.device
        count = s.batch * s.length
        ids = (
            zipf_ranks(count, device) % s.rows
            if self.zipf
            else torch.randint(s.rows, (count,), device=device)
        )
        if s.layer == "Embedding":
            return (ids.view(s.batch, s.length),)
        if not s.is_padded:
            return ids, torch.arange(0, count, s.length, device=device)
        lengths = torch.randint(s.length + 1, (s.batch, 1), device=device)
        return (ids.view(s.batch, s.length) * (torch.arange(s.length, device=device) < lengths),)


def serve(layer: nn.Module, batch: Batch) -> None:
    layer(*next(batch.inputs))


def train(layer: Any, batch: Batch, optimizer: torch.optim.Optimizer | None) -> None:
    layer(*next(batch.inputs)).backward(batch.gradient)
    if optimizer:
        optimizer.step()
    layer.weight.grad = None


def contenders(shape: Shape, work: str, zipf: bool, setup: Setup) -> dict[str, Contender]:
    """Both layers have one table. A dense step is left out, since it is the same work for both."""
    warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
    batch = Batch(shape, zipf, setup.device)
    options: dict[str, Any] = {
        "sparse": work.startswith("sparse"),
        "padding_idx": 0 if shape.is_padded else None,
    }
    if shape.layer == "EmbeddingBag" and not shape.is_padded:
        options["mode"] = "sum"
    table = torch.randn(shape.rows, shape.dim, device=setup.device)
    layers = {
        name: getattr(library, shape.layer).from_pretrained(table, freeze=work == "serve", **options)
        for name, library in (("kern", kern.torch), ("pytorch", nn))
    }
    inputs = next(batch.inputs)
    outputs = [layer(*inputs) for layer in layers.values()]
    compare("PyTorch's output", outputs[0], outputs[1], TOLERANCE)
    if work == "serve":
        return {name: Contender([partial(serve, layer, batch)]) for name, layer in layers.items()}
    ours, theirs = (
        torch.autograd.grad(output, layer.weight, batch.gradient)[0].to_dense()
        for output, layer in zip(outputs, layers.values(), strict=True)
    )
    compare("PyTorch's gradient", ours, theirs, TOLERANCE)
    kind = {"dense": None, "sparse_sgd": torch.optim.SGD, "sparse_adagrad": torch.optim.Adagrad}[work]
    return {
        name: Contender([partial(train, layer, batch, kind(layer.parameters(), lr=1e-3) if kind else None)])
        for name, layer in layers.items()
    }


def cases(setup: Setup) -> Iterator[Case]:
    works = "serve", "dense", "sparse_sgd", "sparse_adagrad"
    for work, shape, zipf in itertools.product(works, SMOKE_SHAPES if setup.smoke else SHAPES, (False, True)):
        name = f"{work}/{shape},{'zipf' if zipf else 'uniform'}"
        make = partial(contenders, shape, work, zipf, setup)
        yield Case({"py_layer": [0]}, name, f"{shape.layer}, {work}", make)
