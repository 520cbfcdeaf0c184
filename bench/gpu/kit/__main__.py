"""Checks, times or tunes kern on the first GPU.

CUDA_VISIBLE_DEVICES chooses that GPU, or for AMD ROCR_VISIBLE_DEVICES. Each command leaves one archive in
RESULTS_FOLDER. It exits with 1 if anything failed, could not run or was cut off.
"""

import argparse
import sys
import traceback
from pathlib import Path

from kit import bundle, check, rocm, timing, tuning
from kit.run import MOST_SECONDS, Options, Run

COMMANDS = {
    "check": (check.run_check, check.PARTS, "the device suites, sanitizers and the Python tests"),
    "time": (timing.run_time, timing.PARTS, "kern beside its peers and the card's ceilings, and profiles"),
    "tune": (tuning.run_tune, tuning.PARTS, "a sweep over the kernels' variants, for tuning_table.inc"),
}
if bundle.IS_HIP:
    COMMANDS["build"] = (
        rocm.run_build,
        rocm.PARTS,
        "this host's hipcc, to fit the kit to its ROCm and its card",
    )


def seconds(text: str) -> float:
    if not 0 < float(text) <= MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most {MOST_SECONDS}, not {text}")
    return float(text)


def package_folder(text: str) -> Path:
    if not Path(text, "kern", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} does not hold a package named kern")
    return Path(text).resolve()


def read_options() -> Options:
    parser = argparse.ArgumentParser(prog="kit", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, parts, purpose) in COMMANDS.items():
        add = commands.add_parser(name, help=purpose, description=f"Runs {purpose}.").add_argument
        add("results", metavar="RESULTS_FOLDER", type=Path)
        add("--only", action="append", choices=parts, help="only this part; may be repeated")
        add(
            "--filter",
            action="append",
            metavar="GLOB",
            help="only the suites, cases or rows whose NAME or PART/NAME matches; may be repeated",
        )
        add("--seconds", type=seconds, default=MOST_SECONDS, metavar="N", help="stop after so long")
        add("--package", type=package_folder, metavar="DIR", help="use the Python package DIR/kern")
    given = parser.parse_args()
    return Options(
        command=given.command,
        results=given.results.resolve(),
        parts=given.only or COMMANDS[given.command][1],
        filters=given.filter or [],
        seconds=given.seconds,
        package=given.package,
    )


def main() -> int:
    options = read_options()
    try:
        run = Run(options)
    except OSError as error:
        print(f"kit: cannot write to {options.results}: {error.strerror}", file=sys.stderr)
        return 1
    try:
        if bundle.IS_HIP and options.command != "build":
            rocm.require_fitting_programs()
        COMMANDS[options.command][0](run)
    except rocm.Unfit as reason:
        run.judge("kit", options.command, str(reason))
    except Exception as error:  # what has been measured so far must still reach the archive
        run.say(traceback.format_exc())
        run.judge("kit", options.command, f"{type(error).__name__}: {error}")
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
