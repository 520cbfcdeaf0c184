"""A training step of kern.torch.EmbeddingBags, beside PyTorch's: forward, backward, and both."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import torch
from kit.traffic import zipf_ranks
from measure import Case, Contender, Setup, compare
from report.results import BadInput
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

import kern
from kern.torch import EmbeddingBags

Optimizer: TypeAlias = Literal["sgd", "adagrad"]
Lookup: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]

FAMILIES = {"py_forward": [0], "py_backward": [1], "py_step": [0, 1]}
RATE, EPSILON = 0.01, 1e-8
TOLERANCE = 1e-4
DENSE_ROWS_PER_LOOKUP = 10  # with more, passes over the whole table cannot win


@dataclass(frozen=True)
class Shape:
    tables: int
    rows: int
    dim: int
    batch: int
    length: int

    @property
    def lookups(self) -> int:
        return self.tables * self.batch * self.length

    def __str__(self) -> str:
        return f"{self.tables}x{self.rows}x{self.dim},B={self.batch},L={self.length}"


# FBGEMM's default, many small tables, and one big one.
SHAPES = Shape(32, 100_000, 128, 512, 20), Shape(128, 1000, 32, 512, 4), Shape(1, 1 << 22, 64, 5120, 20)
SMOKE_SHAPE = Shape(3, 50, 8, 4, 5)


class Batch:
    """One step's input, in the layout of kern and in that of PyTorch, which has all tables in one tensor."""

    def __init__(self, shape: Shape, zipf: bool, device: torch.device) -> None:
        self.shape, self.zipf, self.device = shape, zipf, device
        self.offsets = torch.arange(0, shape.lookups + 1, shape.length, device=device)
        self.first_rows = torch.arange(shape.tables, device=device)[:, None] * shape.rows
        # Eighths add up exactly in any order. Near 0, Adagrad would turn a rounding error into a whole step.
        self.joint_gradient = torch.randint(-8, 9, (shape.tables * shape.batch, shape.dim), device=device) / 8
        self.gradient = self.by_sample(self.joint_gradient)

    def draw(self) -> None:
        count, rows = self.shape.lookups, self.shape.rows
        if self.zipf:
            self.indices = zipf_ranks(count, self.device) % rows
        else:
            self.indices = torch.randint(rows, (count,), device=self.device)
        self.joint_indices = (self.indices.view(self.shape.tables, -1) + self.first_rows).flatten()

    def by_sample(self, bags: Tensor) -> Tensor:
        """From PyTorch's row for each bag to kern's row for each sample."""
        return bags.view(self.shape.tables, self.shape.batch, -1).transpose(0, 1).flatten(1).contiguous()


class KernTrainer:
    def __init__(self, batch: Batch, optimizer: Optimizer) -> None:
        self.batch = batch
        self.module = EmbeddingBags(
            [(batch.shape.rows, batch.shape.dim)] * batch.shape.tables,
            optimizer=kern.Optimizer(optimizer, epsilon=EPSILON),
            learning_rate=RATE,
            device=batch.device,
        )

    def forward(self) -> None:
        self.out = self.module(self.batch.indices, self.batch.offsets)

    def backward(self) -> None:
        self.out.backward(self.batch.gradient)

    def batch_rows(self) -> Tensor:
        indices = self.batch.indices.view(self.batch.shape.tables, -1)
        return torch.cat([rows.detach()[i] for rows, i in zip(self.module.weights, indices, strict=True)])


@dataclass
class PyTorchTrainer:
    batch: Batch
    weights: Tensor
    lookup: Lookup
    optimizer: torch.optim.Optimizer

    def forward(self) -> None:
        self.out = self.lookup(self.weights, self.batch.joint_indices, self.batch.offsets)

    def backward(self) -> None:
        self.out.backward(self.batch.joint_gradient)  # type: ignore[no-untyped-call]
        self.optimizer.step()
        self.weights.grad = None


def sparse_bags(weights: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return embedding_bag(indices, weights, offsets, mode="sum", include_last_offset=True, sparse=True)


def dense_bags(weights: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return embedding_bag(indices, weights, offsets, mode="sum", include_last_offset=True)


def dense_sums(weights: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """For bags of one length. Inductor writes its own loops for this, but calls ATen's for embedding_bag."""
    return embedding(indices.view(len(offsets) - 1, -1), weights).sum(1)


def pytorch_optimizer(optimizer: Optimizer, weights: Tensor, fused: bool) -> torch.optim.Optimizer:
    if optimizer == "sgd":
        return torch.optim.SGD([weights], RATE, fused=fused)
    return torch.optim.Adagrad([weights], RATE, eps=EPSILON, fused=fused)


def pytorch_trainers(
    batch: Batch, weights: Tensor, optimizer: Optimizer, setup: Setup
) -> dict[str, PyTorchTrainer]:
    """They share their weights and state. Only the forward is given to torch.compile, which derives and
    compiles its backward. A compiled call to backward() would run eagerly."""
    torch.compiler.reset()
    backend = "aot_eager" if setup.smoke else "inductor"  # which takes many seconds to build its C++
    compiled = partial(torch.compile, fullgraph=True, dynamic=False, backend=backend)
    sparse = pytorch_optimizer(optimizer, weights, fused=False)
    ways: dict[str, tuple[Lookup, torch.optim.Optimizer]]
    ways = {"eager": (sparse_bags, sparse), "compiled": (compiled(sparse_bags), sparse)}
    if len(weights) <= DENSE_ROWS_PER_LOOKUP * batch.shape.lookups:
        dense = pytorch_optimizer(optimizer, weights, fused=True)
        if optimizer == "adagrad":
            dense.state[weights]["sum"] = sparse.state[weights]["sum"]
        ways |= {"eager_dense": (dense_bags, dense), "compiled_dense": (compiled(dense_sums), dense)}
    return {name: PyTorchTrainer(batch, weights, *way) for name, way in ways.items()}


def compare_step(name: str, ours: KernTrainer, theirs: PyTorchTrainer) -> None:
    """Takes one step with both, which also keeps their weights alike for the next peer."""
    batch = ours.batch
    batch.draw()
    for trainer in ours, theirs:
        trainer.forward()
        trainer.backward()
    node = type(theirs.out.grad_fn).__name__
    if name.startswith("compiled") and node != "CompiledFunctionBackward":
        raise BadInput(f"torch.compile left the backward of {name} to {node}")
    compare(f"the output of {name}", ours.out, batch.by_sample(theirs.out), TOLERANCE)
    compare(
        f"the update of {name}", ours.batch_rows(), theirs.weights.detach()[batch.joint_indices], TOLERANCE
    )


def contenders(shape: Shape, optimizer: Optimizer, zipf: bool, setup: Setup) -> dict[str, Contender]:
    warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
    batch = Batch(shape, zipf, setup.device)
    ours = KernTrainer(batch, optimizer)
    weights = torch.cat([rows.detach() for rows in ours.module.weights]).requires_grad_()
    peers = pytorch_trainers(batch, weights, optimizer, setup)
    for name, theirs in peers.items():
        compare_step(name, ours, theirs)
    trainers: dict[str, KernTrainer | PyTorchTrainer] = {"kern": ours, **peers}
    return {name: Contender([t.forward, t.backward], prepare=batch.draw) for name, t in trainers.items()}


def cases(setup: Setup) -> Iterator[Case]:
    optimizers: list[Optimizer] = ["sgd", "adagrad"]
    shapes = [SMOKE_SHAPE] if setup.smoke else SHAPES
    for optimizer, shape, zipf in itertools.product(optimizers, shapes, (False, True)):
        name = f"{optimizer}/{shape},{'zipf' if zipf else 'uniform'}"
        make = partial(contenders, shape, optimizer, zipf, setup)
        yield Case(FAMILIES, name, optimizer, make, operations=shape.lookups * shape.dim)
