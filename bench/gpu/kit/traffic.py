"""Drawing batches of lookups, on the device that will use them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kit.cases import Shape, Skew

ZIPF_EXPONENT = 1.15
SCATTER = 2_654_435_761  # a prime above any table's size, so that multiplying by it permutes the rows


@dataclass
class Batch:
    """All the bags of the first table, then those of the second, and so on. All are int64."""

    indices: Tensor
    offsets: Tensor
    tables: Tensor  # the table of each index


def zipf_ranks(count: int, device: torch.device) -> Tensor:
    """Devroye's rejection method, as in kern_zipf. Ranks start at 0."""
    excess = ZIPF_EXPONENT - 1
    ranks = torch.empty(0, dtype=torch.int64, device=device)
    while len(ranks) < count:
        u, v = torch.rand(2, count, dtype=torch.float64, device=device)
        x = (u ** (-1 / excess)).floor()
        y, c = (1 + 1 / x) ** excess, 2**excess
        ranks = torch.cat([ranks, x[(x < 2**52) & (v * x * (y - 1) / (c - 1) <= y / c)].long() - 1])
    return ranks[:count]


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def draw_lengths(shape: Shape, device: torch.device) -> Tensor:
    means = torch.tensor(shape.lengths, device=device)[:, None].expand(-1, shape.batch)
    if not shape.is_ragged:
        return means.reshape(-1)
    varied = torch.randint(1 << 30, means.shape, device=device) % (2 * means + 1)
    return torch.where(means > 1, varied, means).reshape(-1)


def draw_batch(shape: Shape, skew: Skew, device: torch.device) -> Batch:
    lengths = draw_lengths(shape, device)
    tables = torch.repeat_interleave(lengths) // shape.batch
    rows = torch.tensor(shape.rows, device=device)[tables]
    if skew == "zipf":
        ranks = zipf_ranks(len(rows), device)
    elif skew == "log_uniform":
        ranks = ((rows + 1) ** torch.rand(len(rows), dtype=torch.float64, device=device)).long() - 1
    else:
        ranks = torch.randint(1 << 62, rows.shape, device=device)
    return Batch(ranks % rows * SCATTER % rows, offsets_of(lengths), tables)
