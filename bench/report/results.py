"""Reads the files that `kern-bench --json` writes. Only `family`, `case` and `ns` are required of a case."""

import io
import json
import math
import statistics
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# kern-bench lists these among a case's peers, but they are kern itself, called in another way.
VARIANTS = "one_thread", "two_passes", "log_off", "cache_off", "plain"


class BadInput(Exception):
    """Its message is for the user."""


@dataclass(frozen=True)
class Result:
    family: str
    case: str
    group: str
    level: str
    ns: float
    ceiling_ns: float | None
    peers: dict[str, float]
    bytes: float | None
    operations: float | None
    spread: float

    @property
    def name(self) -> str:
        return f"{self.family}/{self.case}"

    @property
    def rivals(self) -> dict[str, float]:
        """The peers that are not kern."""
        return {name: ns for name, ns in self.peers.items() if name not in VARIANTS}

    @property
    def lead(self) -> float | None:
        """kern's speed over that of the fastest rival."""
        return min(self.rivals.values()) / self.ns if self.rivals else None

    @property
    def share(self) -> float | None:
        """kern's speed over the ceiling's."""
        return self.ceiling_ns / self.ns if self.ceiling_ns else None


@dataclass(frozen=True)
class Setup:
    """Results with the same setup belong together, whichever files they come from."""

    cpu: str
    isa: str
    gpu: str
    kern: str
    device: str
    threads: int
    smoke: bool

    def __str__(self) -> str:
        if self.device == "cpu":
            parts = [self.cpu, self.isa, f"{self.threads} thread{'s' * (self.threads > 1)}"]
        else:
            parts = [self.gpu, self.device]
        return ", ".join(filter(None, [*parts, "smoke run" * self.smoke]))


@dataclass
class Run:
    setup: Setup
    results: list[Result] = field(default_factory=list)
    peer_versions: set[tuple[str, str]] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    repeats: int = 0  # A file from kern-bench holds one run, and a recorded file says how many it stands for.
    compiler: str = ""  # Only a recorded file names it.


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


class Fields:
    """A JSON object whose members are checked as they are read. A null is an absent member."""

    def __init__(self, members: object, where: str) -> None:
        if not isinstance(members, dict):
            raise BadInput(f"{where} must be a JSON object")
        self.members: dict[str, Any] = {key: value for key, value in members.items() if value is not None}
        self.where = where

    def get(self, key: str, default: object, what: str, is_valid: Callable[[Any], bool]) -> Any:
        if key not in self.members:
            if default is None:
                raise BadInput(f"{self.where} lacks {json.dumps(key)}")
            return default
        if not is_valid(value := self.members[key]):
            raise BadInput(f"{self.where}: {json.dumps(key)} must be {what}, not {json.dumps(value)[:40]}")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        return printable(self.get(key, default, "text", lambda value: isinstance(value, str)))

    def number(self, key: str, default: float | None = None) -> float:
        """0 is allowed if it is the default, and then means that there is none."""

        def is_valid(value: Any) -> bool:
            return type(value) in (int, float) and (1e-9 <= value <= 1e24 or value == default == 0)

        return float(self.get(key, default, "a positive number", is_valid))

    def part(self, key: str) -> "Fields":
        return Fields(self.members.get(key, {}), f'{self.where}: "{key}"')


def read_result(entry: Fields) -> Result:
    case, peers = entry.text("case"), entry.part("peers")
    return Result(
        family=entry.text("family"),
        case=case,
        group=entry.text("group", case.partition("/")[0]),
        level=entry.text("level", ""),
        ns=entry.number("ns"),
        ceiling_ns=entry.number("ceiling_ns", 0) or None,
        peers={printable(name): peers.number(name) for name in peers.members},
        bytes=entry.number("bytes", 0) or None,
        operations=entry.number("operations", 0) or None,
        spread=entry.number("spread", 0),
    )


def read_setup(file: Fields, entry: Fields) -> Setup:
    machine = file.part("machine")
    return Setup(
        cpu=machine.text("cpu", "unknown CPU"),
        isa=machine.text("isa", ""),
        gpu=machine.text("gpu", ""),
        kern=machine.text("kern", ""),
        device=entry.text("device", "cpu"),
        threads=math.ceil(entry.number("threads", 1)),
        smoke=file.get("smoke", False, "true or false", lambda value: isinstance(value, bool)),
    )


def read_json(path: str) -> object:
    try:
        contents = Path(path).read_bytes()
        if not contents.strip():
            raise BadInput(f"{path} is empty; did its run finish?")
        return json.loads(contents)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not the JSON of `kern-bench --json`: {error}") from None


def median_of(repeats: Sequence[Result]) -> Result:
    """Noise only adds time, so of two middle values the lower counts."""
    ceilings = [r.ceiling_ns for r in repeats if r.ceiling_ns]
    peers = grouped((peer for r in repeats for peer in r.peers.items()), lambda peer: peer[0])
    return replace(
        sorted(repeats, key=lambda r: r.ns)[(len(repeats) - 1) // 2],
        ceiling_ns=statistics.median_low(ceilings) if ceilings else None,
        peers={name: statistics.median_low(ns for _, ns in times) for name, times in peers.items()},
    )


def read_runs(paths: Iterable[str]) -> list[Run]:
    """One run for each setup in the files. A case that is there more than once gets its median."""
    runs: dict[Setup, Run] = {}
    for path in paths:
        file = Fields(read_json(path), path)
        versions = file.part("machine").part("peers").members
        entries = file.get("results", None, "a list of cases", lambda v: isinstance(v, list) and bool(v))
        for number, members in enumerate(entries, 1):
            entry = Fields(members, f"{path}: result {number}")
            setup = read_setup(file, entry)
            run = runs.setdefault(setup, Run(setup))
            run.results.append(read_result(entry))
            if printable(path) not in run.files:
                run.files.append(printable(path))
                run.repeats += math.ceil(file.number("runs", 1))
                run.compiler = file.part("machine").text("compiler", "")
                run.peer_versions |= {(printable(name), printable(str(v))) for name, v in versions.items()}
    for run in runs.values():
        run.results = [median_of(repeats) for repeats in grouped(run.results, lambda r: r.name).values()]
    return list(runs.values())


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if 0.1 <= ratio < 10 else f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def duration(ns: float) -> str:
    for unit, name in (1e9, "s"), (1e6, "ms"), (1e3, "µs"):
        if ns >= 0.9995 * unit:
            return f"{ns / unit:.3g} {name}"
    return f"{ns:.3g} ns"


def run_tool(name: str, main: Callable[[], int]) -> None:
    """Exits with main's status, or with 2 and a message if the input is bad."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(main())
    except (BadInput, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(2)
