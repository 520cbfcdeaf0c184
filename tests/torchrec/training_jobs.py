"""A small training job on two ranks: its tables, its batches and its loss.

sharded_training.py runs a job on TorchRec, and plain_training.py on unsharded tensors.
"""

import dataclasses
from typing import NamedTuple

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType

RANKS = 2
STEPS = 3
RATE = 0.125

# No number of rows divides by the number of ranks, and two features share a table.
ROWS = {"users": 37, "films": 21, "tags": 5}
TABLE_OF = {"user": "users", "friends": "users", "film": "films", "tags": "tags"}


class Bags(NamedTuple):
    """One feature of one rank's batch."""

    lengths: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor | None
    bag_of_sample: torch.Tensor | None  # set if samples share bags


@dataclasses.dataclass
class Job:
    sharding: str = "mixed"
    kernel: str = "fused"
    pooling: str = "sum"  # or "mean", or "sequence" for none
    summed: tuple[str, ...] = ()  # the tables that sum, whatever `pooling` says
    frozen: tuple[str, ...] = ()  # the tables that need no gradient, from before they are sharded
    weighted: bool = False
    batches: tuple[int, int] = (6, 6)  # of each rank
    bag_counts: tuple | None = None  # of each rank and feature, if samples share bags
    reverses_keys: bool = False  # so that a batch has its features in another order than the tables
    optimizer: EmbOptimType = EmbOptimType.EXACT_ROWWISE_ADAGRAD
    rate: float = RATE
    options: dict = dataclasses.field(default_factory=dict)  # more of FBGEMM's arguments
    sharder_options: dict = dataclasses.field(default_factory=dict)
    # Draws multiples of 2^-13, whose sums are exact in any order. Otherwise a difference in the last bit
    # could turn into a whole step of a narrow type.
    exact: bool = False

    def dim(self, table):
        return 16 if self.pooling == "sequence" else {"users": 16, "films": 8, "tags": 24}[table]

    def pooling_of(self, table):
        return "sum" if table in self.summed else self.pooling

    def draw(self, shape, generator):
        values = torch.rand(shape, generator=generator) - 0.5
        return (values * 2**13).round() / 2**13 if self.exact else values

    def first_weights(self):
        generator = torch.Generator().manual_seed(1)
        return {table: self.draw((rows, self.dim(table)), generator) for table, rows in ROWS.items()}

    def batch(self, step, rank):
        generator = torch.Generator().manual_seed(100 + RANKS * step + rank)
        samples, features = self.batches[rank], {}
        for number, (feature, table) in enumerate(TABLE_OF.items()):
            count = self.bag_counts[rank][number] if self.bag_counts else samples
            lengths = torch.randint(5, (count,), generator=generator)
            ids = torch.randint(ROWS[table], (int(lengths.sum()),), generator=generator)
            weights = 1 + self.draw(ids.shape, generator) if self.weighted else None
            bag_of_sample = (torch.arange(samples) + number) % count if self.bag_counts else None
            features[feature] = Bags(lengths, ids, weights, bag_of_sample)
        return features

    def loss(self, outputs, step, rank):
        """Gives every element of every feature's output a gradient of its own."""
        generator = torch.Generator().manual_seed(200 + RANKS * step + rank)
        return sum((output * self.draw(output.shape, generator)).sum() for output in outputs.values())
