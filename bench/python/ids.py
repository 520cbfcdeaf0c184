"""Preparing ids: bucketize's options and zero-collision hashing beside fbgemm_gpu, unique beside PyTorch."""

import importlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import two_libraries
from measure import Call, Case, Contender, Setup, compare
from torch import Tensor

import kern

FEATURES, ROWS, RANKS, SLOTS = 26, 1_000_003, 8, 1_000_000
SCATTER = 0x1E3779B97F4A7C15


def draw_ids(count: int, device: torch.device, among: int = ROWS, raw: bool = False) -> Tensor:
    """Log-uniform ranks, scattered over the rows or over 63 bits."""
    ids = (among ** torch.rand(count, dtype=torch.float64, device=device)).long() * SCATTER & (2**63 - 1)
    return ids if raw else ids % among


def operators() -> Any:
    importlib.import_module("fbgemm_gpu")
    return torch.ops.fbgemm


class Bucketizing:
    def __init__(self, routing: str, batch: int, device: torch.device) -> None:
        self.operator, self.segments, self.device = (
            operators().block_bucketize_sparse_features,
            FEATURES * batch,
            device,
        )
        self.raw = routing == "raw_ids"
        each = partial(torch.full, (FEATURES,), device=device)
        self.block_sizes = each(0 if self.raw else -(-ROWS // RANKS))
        boundaries = torch.arange(RANKS + 1, device=device) ** 2 * -(-ROWS // RANKS**2)
        options: dict[str, dict[str, Any]] = {
            "plain": {},
            "uneven": {"block_bucketize_pos": [boundaries] * FEATURES},
            "raw_ids": {"total_num_blocks": each(4 * RANKS), "keep_orig_idx": True},
        }
        self.options = options[routing]

    def prepare(self) -> None:
        self.lengths = torch.randint(21, (self.segments,), dtype=torch.int32, device=self.device)
        self.indices = draw_ids(int(self.lengths.sum()), self.device, raw=self.raw)

    def run(self) -> Any:
        return self.operator(
            self.lengths, self.indices, False, False, self.block_sizes, RANKS, **self.options
        )

    def results(self) -> dict[str, Tensor]:
        self.prepare()
        return dict(zip(["lengths", "indices"], self.run(), strict=False))


class Reading:
    """kern fills the map in both workers. It has seen the first `known` of the ids that are drawn."""

    def __init__(self, count: int, slots: int, known: int, among: int, device: torch.device) -> None:
        self.operator, self.draw = (
            operators().zero_collision_hash,
            partial(draw_ids, count, device, among, True),
        )
        self.identities = torch.full((slots, 1), -1, device=device)
        kern.SlotMap(self.identities).insert(
            torch.arange(1, known + 1, device=device) * SCATTER & (2**63 - 1)
        )
        self.sizes = torch.full((count,), slots, device=device)
        self.starts = torch.zeros_like(self.sizes)

    def prepare(self) -> None:
        self.ids = self.draw()

    def run(self) -> Any:
        return self.operator(self.ids, self.identities, 128, True, -1, True, self.sizes, self.starts)

    def results(self) -> dict[str, Tensor]:
        self.prepare()
        return {"slots": self.run()[0]}


def unique_contenders(per_feature: int, raw: bool, device: torch.device) -> dict[str, Contender]:
    """PyTorch gets the features' ids already made distinct from each other's, as FBGEMM does it on CUDA."""
    lengths = torch.full((FEATURES,), per_feature, device=device)
    step = 2**58 if raw else ROWS
    batches = [draw_ids(FEATURES * per_feature, device, raw=raw) % step for _ in range(16)]
    first_rows = torch.arange(FEATURES, device=device).repeat_interleave(per_feature) * step
    ours = itertools.cycle([kern.Jagged(ids, lengths=lengths, features=FEATURES) for ids in batches])
    theirs = itertools.cycle([ids + first_rows for ids in batches])
    calls: dict[str, Call] = {
        "kern": lambda: kern.jagged_unique(next(ours))[1],
        "pytorch": lambda: torch.unique(next(theirs), return_inverse=True)[1],
    }
    compare("PyTorch's inverse", calls["kern"](), calls["pytorch"](), 0)
    return {name: Contender([call]) for name, call in calls.items()}


def cases(setup: Setup) -> Iterator[Case]:
    def case(name: str, group: str, contenders: Any) -> Case:
        return Case({"py_ids": [0]}, name, group, contenders)

    def sized(full: int) -> int:
        return min(full, 40) if setup.smoke else full

    for raw, count in itertools.product([False, True], [1, 512, 10240]):
        name = f"unique/{'raw_ids' if raw else 'rows'},{FEATURES}x{count}"
        yield case(name, "unique indices", partial(unique_contenders, sized(count), raw, setup.device))
    if not two_libraries.has_torchrec():
        return
    beside_fbgemm = partial(two_libraries.contenders, setup=setup, tolerance=0)
    for routing, batch in itertools.product(["plain", "uneven", "raw_ids"], [1, 512]):
        job = partial(Bucketizing, routing, sized(batch), setup.device)
        yield case(f"bucketize/{routing},B={batch}", "bucketize", partial(beside_fbgemm, job))
    maps = {"half_full": (SLOTS // 2, SLOTS // 2), "full": (SLOTS, 100 * SLOTS)}
    for (name, (known, among)), count in itertools.product(maps.items(), [20, 100_000]):
        reading = partial(Reading, sized(count), sized(SLOTS), sized(known), among, setup.device)
        yield case(f"hash/{name},{count}", "zero-collision hashing", partial(beside_fbgemm, reading))
