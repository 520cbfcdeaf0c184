"""Lists what changed between two runs by more than their noise. Exits with 1 if anything is slower."""

import argparse
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .results import BadInput, Result, Run, duration, grouped, read_runs, run_tool

# Noise and changes are logarithms of factors, so that a loss and a gain weigh the same.
LEAST_NOISE, MOST_NOISE = math.log(1.1), math.log(1.4)
FEWEST_CONTROLS = 20  # with fewer the noise cannot be told, and counts as the most
SMALLEST_GROUP = 3
LEAST_SPREAD = 0.25


@dataclass(frozen=True)
class Pair:
    place: str
    old: Result
    new: Result

    @property
    def control(self) -> float | None:
        """The change in the time of code that is the same in both runs: the ceiling, or else the peers."""
        if self.old.ceiling_ns and self.new.ceiling_ns:
            return math.log(self.new.ceiling_ns / self.old.ceiling_ns)
        peers = [math.log(self.new.peers[p] / ns) for p, ns in self.old.rivals.items() if p in self.new.peers]
        return statistics.mean(peers) if peers else None

    @property
    def raw_change(self) -> float:
        return math.log(self.new.ns / self.old.ns)

    @property
    def change(self) -> float:
        """As much of the change in kern's time as shows both on the clock and against the control."""
        return statistics.median([0, self.raw_change, self.raw_change - (self.control or 0)])


def noise_between(pairs: Sequence[Pair]) -> float:
    """What 19 of 20 controls stay within."""
    controls = [abs(pair.control) for pair in pairs if pair.control is not None]
    if len(controls) < FEWEST_CONTROLS:
        return MOST_NOISE
    return min(max(statistics.quantiles(controls, n=20, method="inclusive")[-1], LEAST_NOISE), MOST_NOISE)


def case_limit(noise: float, spread: float = 0) -> float:
    """Among hundreds of single cases, some always stray much further than a group's median does."""
    return 2 * noise + math.log1p(max(spread, LEAST_SPREAD))


def findings(pairs: Sequence[Pair], noise: float) -> Iterator[tuple[float, str]]:
    for key, group in grouped(pairs, lambda p: (p.place, p.new.family, p.new.group, p.new.level)).items():
        place, family, *names = key
        change = statistics.median(pair.change for pair in group)
        if len(group) >= SMALLEST_GROUP and abs(change) > noise:
            yield change, f"{family}: {', '.join(filter(None, names))}{place}: median of {len(group)} cases"
    for pair in pairs:
        old, new = pair.old, pair.new
        if abs(pair.change) > case_limit(noise, max(old.spread, new.spread)):
            yield pair.change, f"{new.name}{pair.place}: {duration(old.ns)} to {duration(new.ns)}"


def cases_of(runs: Sequence[Run]) -> dict[tuple[str, str], Result]:
    """By name, and by the device or the threads where these are not the default."""
    cases: dict[tuple[str, str], Result] = {}
    for run in runs:
        device, threads = run.setup.device, run.setup.threads
        place = f" on {device}" if device != "cpu" else f" on {threads} threads" if threads > 1 else ""
        if run.setup.smoke:
            raise BadInput(f"{run.files[0]} is from a smoke run, whose times mean nothing")
        for result in run.results:
            if cases.setdefault((result.name, place), result) is not result:
                raise BadInput(
                    f"one side has {result.name} from two machines, tiers or versions; "
                    f"compare {run.files[0]} apart"
                )
    return cases


def print_list(title: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{title} ({len(lines)}):", *lines, sep="\n  ")


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value < math.inf:
        raise ValueError
    return math.log1p(value / 100)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-compare", description=__doc__)
    parser.add_argument("--old", nargs="+", required=True, metavar="FILE")
    parser.add_argument("--new", nargs="+", required=True, metavar="FILE")
    parser.add_argument("--noise", type=percentage, metavar="PERCENT", help="in place of the measured noise")
    options = parser.parse_args()
    old_runs, new_runs = read_runs(options.old), read_runs(options.new)
    old, new = cases_of(old_runs), cases_of(new_runs)
    pairs = [Pair(place, old[name, place], new[name, place]) for name, place in old if (name, place) in new]
    if not pairs:
        raise BadInput("the runs have no case in common on the same device and number of threads")

    noise = noise_between(pairs) if options.noise is None else options.noise
    for side, runs in ("Old", old_runs), ("New", new_runs):
        print(f"{side}: {'; '.join(str(run.setup) for run in runs)}")
    typical = math.exp(statistics.median(pair.raw_change for pair in pairs))
    print(f"Cases in common: {len(pairs)}. The median one takes {typical:.2f}x as long as it did.")
    print(f"Noise: up to {math.exp(noise):.2f}x for a group, {math.exp(case_limit(noise)):.2f}x for a case.")
    print("A factor leaves out what the ceiling, or else the peers, changed by too.")

    found = sorted(findings(pairs, noise), key=lambda finding: -abs(finding[0]))
    slower = [f"{math.exp(change):5.2f}x  {what}" for change, what in found if change > 0]
    print_list("Only in the old run", ["".join(key) for key in old if key not in new])
    print_list("Only in the new run", ["".join(key) for key in new if key not in old])
    print_list("Faster", [f"{math.exp(-change):5.2f}x  {what}" for change, what in found if change < 0])
    print_list("Slower", slower)
    if not slower:
        print("\nNothing is slower by more than the noise.")
    return 1 if slower else 0


if __name__ == "__main__":
    run_tool("bench-compare", main)
