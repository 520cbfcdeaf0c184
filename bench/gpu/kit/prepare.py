"""Gives a named case its data."""

import importlib.util
import zlib
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kit import lookup_peers, streams
from kit.card import Card
from kit.cases import CASES, Lookup
from kit.clock import Call
from kit.lookups import Lookups
from kit.workload import Ways, Workload


def has_fbgemm_gpu() -> bool:
    return importlib.util.find_spec("fbgemm_gpu") is not None


class LookupWorkload(Workload):
    def __init__(self, card: Card, case: Lookup) -> None:
        self._data = data = Lookups(card, case)
        self.counted_bytes, self.ring = data.counted_bytes(), data.ring
        self.lookups = data.case.shape.batch * sum(data.case.shape.lengths)
        if case.cache_share:
            from kit.cached import through_cache  # kern.torch takes seconds to import

            self.kern = through_cache(data)
        else:
            self.kern = data.on_card()

    def expected(self) -> list[Tensor]:
        return self._data.expected()

    def peers(self) -> dict[str, Callable[[], Ways]]:
        if self._data.case.cache_share:
            return {"cache_off": lambda: {"on the card": self._data.on_card()}}
        peers: dict[str, Callable[[], Ways]] = {"pytorch": partial(lookup_peers.pytorch, self._data)}
        if has_fbgemm_gpu():
            peers["fbgemm_gpu"] = partial(lookup_peers.fbgemm_gpu, self._data)
        return peers

    def ceilings(self) -> dict[str, Call]:
        return self._data.ceilings()


def prepare(card: Card, name: str) -> Workload:
    """A case has the same data in every run, and no two cases have the same results."""
    torch.manual_seed(zlib.crc32(name.encode()))
    case = CASES[name]
    if isinstance(case, Lookup):
        return LookupWorkload(card, case)
    return streams.WORKLOADS[case.work](card, getattr(torch, case.dtype))
