"""The cases that pass once over a large array: min/max, quantize, transposes and the jagged copy."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import kern
from kit import bundle, ceilings
from kit.card import Card, download
from kit.clock import Call
from kit.workload import CHECKED_TURN, Contender, Ways, Workload

INPUT_BYTES = 1 << 14 if bundle.IS_REHEARSAL else 1 << 30


class StreamWorkload(Workload):
    """It has two inputs: one that is checked, and one that is timed, which is far too large for L2."""

    def __init__(self, card: Card, inputs: Sequence[Tensor], output_bytes: int) -> None:
        self.card, self._inputs, self._output_bytes = card, inputs, output_bytes
        self.counted_bytes = inputs[0].nbytes + output_bytes
        self.kern = self.contender(self.apply_kern)

    @abstractmethod
    def apply_kern(self, x: Any) -> Sequence[Any]:
        """Takes a tensor on the card, or a NumPy array."""

    @abstractmethod
    def pytorch(self) -> Ways: ...

    def contender(self, apply: Callable[[Tensor], Sequence[Tensor]], tolerance: float = 0) -> Contender:
        def call(turn: int) -> Sequence[Tensor]:
            return apply(self._inputs[turn != CHECKED_TURN])

        def outputs() -> list[Tensor]:
            results = call(CHECKED_TURN)
            self.card.synchronize()
            return [result.int_repr() if result.is_quantized else result for result in results]

        return Contender(call, outputs, tolerance)

    def expected(self) -> list[Tensor]:
        return [self.card.upload(result) for result in self.apply_kern(download(self._inputs[CHECKED_TURN]))]

    def peers(self) -> dict[str, Callable[[], Ways]]:
        return {"pytorch": self.pytorch}

    def ceilings(self) -> dict[str, Call]:
        source = self._inputs[1].view(-1).view(torch.uint8)
        output = torch.empty(self._output_bytes, dtype=torch.uint8, device=self.card.device)
        passes = [ceilings.sweep(self.card, source, output)]
        variants = ceilings.variants(lambda _: passes)
        if len(output) == len(source):
            variants["memcpy"] = lambda _: output.copy_(source)
        return variants


def random_inputs(card: Card, dtype: torch.dtype) -> list[Tensor]:
    inputs = [torch.empty(INPUT_BYTES // dtype.itemsize, dtype=dtype, device=card.device) for _ in range(2)]
    return [x.normal_() if dtype.is_floating_point else x.random_() for x in inputs]


class MinMax(StreamWorkload):
    def __init__(self, card: Card, dtype: torch.dtype) -> None:
        super().__init__(card, random_inputs(card, dtype), output_bytes=0)

    def apply_kern(self, x: Any) -> Sequence[Any]:
        return kern.min_max(x)

    def pytorch(self) -> Ways:
        return {"aminmax": self.contender(torch.aminmax)}


class Quantize(StreamWorkload):
    SCALE, ZERO_POINT = 6 / 255, 128

    def __init__(self, card: Card, dtype: torch.dtype) -> None:
        super().__init__(card, random_inputs(card, dtype), output_bytes=INPUT_BYTES // dtype.itemsize)

    def apply_kern(self, x: Any) -> Sequence[Any]:
        return [kern.quantize(x, self.SCALE, self.ZERO_POINT)]

    def pytorch(self) -> Ways:
        """The operator takes only f32. It divides where kern multiplies, so a code may differ by one."""

        def apply(x: Tensor) -> list[Tensor]:
            return [torch.quantize_per_tensor(x.float(), self.SCALE, self.ZERO_POINT, torch.quint8)]

        return {"quantize_per_tensor": self.contender(apply, tolerance=1)}


class Transpose(StreamWorkload):
    COLUMNS = 64 if bundle.IS_REHEARSAL else 1 << 14

    def __init__(self, card: Card, dtype: torch.dtype) -> None:
        super().__init__(card, [x.view(-1, self.COLUMNS) for x in random_inputs(card, dtype)], INPUT_BYTES)

    def apply_kern(self, x: Any) -> Sequence[Any]:
        return [kern.transpose(x)]

    def pytorch(self) -> Ways:
        return {"contiguous": self.contender(lambda x: [x.t().contiguous()])}


class JaggedPermute(StreamWorkload):
    """Shuffles the features of a batch of ids, as sharding does. Only the private module binds this."""

    FEATURES, BATCH, MEAN_LENGTH = (4, 16, 20) if bundle.IS_REHEARSAL else (64, 1 << 16, 20)

    def __init__(self, card: Card, dtype: torch.dtype) -> None:
        self._lengths = torch.randint(
            2 * self.MEAN_LENGTH + 1, (self.FEATURES * self.BATCH,), device=card.device
        )
        self._order = torch.randperm(self.FEATURES, device=card.device)
        self._on_host = download(self._lengths), download(self._order)
        count = int(self._lengths.sum())
        inputs = [torch.empty(count, dtype=dtype, device=card.device).random_() for _ in range(2)]
        super().__init__(card, inputs, inputs[0].nbytes)
        self.counted_bytes += 2 * self._lengths.nbytes

    def apply_kern(self, x: Any) -> Sequence[Any]:
        lengths: Any
        lengths, order = (self._lengths, self._order) if isinstance(x, Tensor) else self._on_host
        permuted = kern.jagged_permute(
            kern.Jagged(x, lengths=lengths, features=self.FEATURES), order, count=len(x)
        )
        return permuted.lengths, permuted.values

    def pytorch(self) -> Ways:
        """It is told where each feature starts, which kern must work out."""
        lengths, order = self._lengths.view(self.FEATURES, -1), self._order.tolist()
        starts = [0, *itertools.accumulate(lengths.sum(1).tolist())]

        def apply(x: Tensor) -> list[Tensor]:
            values = torch.cat([x[starts[feature] : starts[feature + 1]] for feature in order])
            return [lengths.index_select(0, self._order).view(-1), values]

        return {"cat": self.contender(apply)}


WORKLOADS: dict[str, Callable[[Card, torch.dtype], Workload]] = {
    "min_max": MinMax,
    "quantize": Quantize,
    "transpose": Transpose,
    "jagged": JaggedPermute,
}
