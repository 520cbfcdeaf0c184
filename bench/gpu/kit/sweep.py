"""Finds the best tuning of one row of tuning_table.inc, through the extension that holds every candidate."""

import ctypes
import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kern import _native
from kit import bundle
from kit.card import Card
from kit.cases import SWEPT
from kit.clock import Timer, interleave
from kit.prepare import prepare
from kit.workload import Mismatch, require_same_bits

SEARCH_ROUNDS, FINAL_ROUNDS = 3, 9
VARIANTS_RESHAPED = 1 if bundle.IS_REHEARSAL else 2  # the best compiled variants, whose launches are searched
FINALISTS = 3
LEAST_GAIN = 1.005  # a smaller lead over the table's tuning is noise


class Tuning(NamedTuple):
    in_flight: int
    lane_bytes: int
    resident_blocks: int
    tile: int
    grid_blocks: int


class Tuner:
    """The functions of sweep/tuner.cu, for one row."""

    def __init__(self, row: str) -> None:
        self._library, self._row = ctypes.CDLL(_native.__file__), row.encode()
        if not hasattr(self._library, "kit_choose"):
            raise RuntimeError(f"{_native.__file__} was not built for the sweep")

    def candidates(self) -> list[Tuning]:
        """The table's own comes first."""
        found: list[Tuning] = []
        values = (ctypes.c_int * len(Tuning._fields))()
        while self._library.kit_candidate(self._row, len(found), values):
            found.append(Tuning(*values))
        if not found:
            raise RuntimeError("tuning_table.inc has no such row")
        return found

    def choose(self, tuning: Tuning) -> None:
        if not self._library.kit_choose(self._row, (ctypes.c_int * len(tuning))(*tuning)):
            raise RuntimeError(f"{tuning} was not compiled")

    def inspect(self) -> tuple[int, int]:
        """The most registers and bytes of local memory of the row's kernels that ran since choose()."""
        registers, local_bytes = ctypes.c_int(), ctypes.c_int()
        kernels = self._library.kit_inspect(self._row, ctypes.byref(registers), ctypes.byref(local_bytes))
        if kernels < 0:
            raise RuntimeError("the runtime did not give a kernel's attributes")
        if kernels == 0:
            raise RuntimeError("the call never consulted this row through kernel_under_tuning()")
        return registers.value, local_bytes.value


@dataclass
class Trial:
    tuning: Tuning
    us: dict[str, float] = field(default_factory=dict)  # of each case
    registers: int = 0
    local_bytes: int = 0
    mismatch: str | None = None

    @property
    def can_win(self) -> bool:
        return not self.mismatch and self.local_bytes == 0

    @property
    def mean_us(self) -> float:
        return statistics.geometric_mean(self.us.values())

    def describe(self) -> dict[str, Any]:
        return {**vars(self), "mean_us": self.mean_us if self.us else None}


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.can_win), key=lambda trial: trial.mean_us)


class Sweep:
    def __init__(self, card: Card, row: str, tuner: Tuner) -> None:
        self._card, self._tuner = card, tuner
        self._workloads = {name: prepare(card, name) for name in SWEPT[row]}
        self._expected = {name: workload.expected() for name, workload in self._workloads.items()}
        self.trials: dict[Tuning, Trial] = {}
        for workload in self._workloads.values():
            Timer(card, workload.kern.call, warm_calls=workload.ring)

    def _check(self, trial: Trial) -> None:
        for name, workload in self._workloads.items():
            self._tuner.choose(trial.tuning)
            try:
                require_same_bits(workload.kern.outputs(), self._expected[name])
                registers, local_bytes = self._tuner.inspect()
            except Mismatch as error:
                trial.mismatch = f"{name}: {error}"
                return
            except RuntimeError as error:
                raise RuntimeError(f"{name} with {tuple(trial.tuning)}: {error}") from error
            trial.registers = max(trial.registers, registers)
            trial.local_bytes = max(trial.local_bytes, local_bytes)

    def time(self, trials: list[Trial], rounds: int) -> None:
        """On each case the trials take turns, so that a drift of the card's clocks favours none."""
        for name, workload in self._workloads.items():
            timers = []
            for trial in trials:
                self._tuner.choose(trial.tuning)
                timers.append(Timer(self._card, workload.kern.call))
            for _ in range(1 if bundle.IS_REHEARSAL else rounds):
                for trial, timer in zip(trials, timers, strict=True):
                    self._tuner.choose(trial.tuning)
                    interleave([timer], 1)
            for trial, timer in zip(trials, timers, strict=True):
                trial.us[name] = timer.us

    def try_all(self, tunings: Iterable[Tuning]) -> None:
        trials = [Trial(tuning) for tuning in dict.fromkeys(tunings) if tuning not in self.trials]
        for trial in trials:
            self.trials[trial.tuning] = trial
            self._check(trial)
        self.time([trial for trial in trials if not trial.mismatch], SEARCH_ROUNDS)

    def search(self, candidates: list[Tuning]) -> Trial | None:
        """Tries the compiled variants with the table's launch, and then the best with every other launch."""
        table = candidates[0]
        self.try_all(c._replace(tile=table.tile, grid_blocks=table.grid_blocks) for c in candidates)
        launches = list(itertools.product({c.tile for c in candidates}, {c.grid_blocks for c in candidates}))
        self.try_all(
            trial.tuning._replace(tile=tile, grid_blocks=grid_blocks)
            for trial in ranked(self.trials.values())[:VARIANTS_RESHAPED]
            for tile, grid_blocks in sorted(launches)
        )

        incumbent, finalists = self.trials[table], ranked(self.trials.values())[:FINALISTS]
        if incumbent.can_win and incumbent not in finalists:
            finalists.append(incumbent)
        self.time(finalists, FINAL_ROUNDS)
        best = next(iter(ranked(finalists)), None)
        if best and incumbent.can_win and incumbent.mean_us < best.mean_us * LEAST_GAIN:
            return incumbent
        return best


def tune_row(card: Card, row: str) -> dict[str, Any]:
    tuner = Tuner(row)
    candidates = tuner.candidates()
    try:
        sweep = Sweep(card, row, tuner)
        winner = sweep.search(candidates)
    finally:
        tuner.choose(candidates[0])  # the cases of later rows may run this row's kernels too
    wrong = [f"{tuple(t.tuning)} on {t.mismatch}" for t in sweep.trials.values() if t.mismatch]
    return {
        "failure": wrong[0] if wrong else None if winner else "every candidate spills",
        "winner": winner and winner.describe(),
        "trials": [trial.describe() for trial in sweep.trials.values()],  # the table's own is the first
    }
