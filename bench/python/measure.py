"""What a case is, and how it is timed: kern and its peers take turns, and medians count."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from report.results import BadInput, Result

LEAST_ROUNDS, MOST_ROUNDS, ENOUGH_SECONDS = 5, 21, 1.5
SAMPLE_NS = 1e6  # a shorter call is repeated for about this long

Call = Callable[[], object]


@dataclass(frozen=True)
class Setup:
    device: torch.device
    threads: int
    smoke: bool


@dataclass(frozen=True)
class Contender:
    """Its `stages` are timed one after another. After `prepare`, which is not timed, each runs once.
    Without it they are warmed up and repeated. One that runs in another process has `own_clock` instead,
    which takes a turn there and returns the nanoseconds of each stage."""

    stages: Sequence[Call]
    prepare: Call | None = None
    own_clock: Callable[[], list[float]] | None = None


@dataclass(frozen=True)
class Case:
    """
    Args:
        families: Each is a result, and names the stages that it adds up.
        contenders: Makes "kern" and its peers, and compares their outputs.
    """

    families: Mapping[str, Sequence[int]]
    name: str
    group: str
    contenders: Callable[[], Mapping[str, Contender]]
    operations: int | None = None

    @property
    def names(self) -> list[str]:
        return [f"{family}/{self.name}" for family in self.families]


def compare(what: str, ours: object, theirs: object, tolerance: float) -> None:
    """Ends the run if two arrays differ by more than `tolerance` times the largest of `theirs`."""
    a, b = (torch.as_tensor(x).detach().cpu().double() for x in (ours, theirs))
    if a.shape != b.shape:
        raise BadInput(f"{what} has the shape {tuple(b.shape)}, and kern's has {tuple(a.shape)}")
    if not (error := (a - b).abs().max()) <= tolerance * b.abs().max():
        raise BadInput(f"{what} differs from kern's by {error:.3g}")


def now(device: torch.device) -> int:
    """In nanoseconds, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter_ns()


def sample(contender: Contender, repeats: int, device: torch.device) -> list[float]:
    """The nanoseconds of each stage."""
    if contender.own_clock:
        return contender.own_clock()
    for untimed in [contender.prepare] if contender.prepare else contender.stages:
        untimed()
    times = []
    for stage in contender.stages:
        start = now(device)
        for _ in range(repeats):
            stage()
        times.append((now(device) - start) / repeats)
    return times


def choose_repeats(contender: Contender, setup: Setup) -> int:
    if contender.prepare or contender.own_clock or setup.smoke:
        return 1
    return max(1, round(SAMPLE_NS / min(sum(sample(contender, 1, setup.device)) for _ in range(3))))


def take_turns(contenders: Mapping[str, Contender], setup: Setup) -> dict[str, list[list[float]]]:
    repeats = {name: choose_repeats(contender, setup) for name, contender in contenders.items()}
    samples: dict[str, list[list[float]]] = {name: [] for name in contenders}
    # Two processes differ by more than two calls in one, so they get more time.
    is_remote = any(contender.own_clock for contender in contenders.values())
    deadline = time.monotonic() + ENOUGH_SECONDS * (4 if is_remote else 1)
    for done in range(1 if setup.smoke else MOST_ROUNDS):
        if done >= LEAST_ROUNDS and time.monotonic() > deadline:
            break
        # In a new order each round, since what ran just before can change a time by a fifth.
        for name in random.Random(done).sample(list(contenders), len(contenders)):
            samples[name].append(sample(contenders[name], repeats[name], setup.device))
    return samples


def spread(times: Sequence[float]) -> float:
    """The interquartile range over the median."""
    if len(times) < 2:
        return 0
    low, middle, high = statistics.quantiles(times, method="inclusive")
    return (high - low) / middle


def measure(case: Case, setup: Setup) -> Iterator[Result]:
    if not setup.smoke:
        gc.collect()  # cycles may still hold the last case's gigabytes
    torch.manual_seed(1)
    samples = take_turns(case.contenders(), setup)
    for family, stages in case.families.items():
        times = {name: [sum(taken[i] for i in stages) for taken in samples[name]] for name in samples}
        ours = times.pop("kern")
        yield Result(
            family=family,
            case=case.name,
            group=case.group,
            level="",
            ns=statistics.median(ours),
            ceiling_ns=None,
            peers={name: statistics.median(theirs) for name, theirs in times.items()},
            bytes=None,
            operations=case.operations,
            spread=spread(ours),
        )
