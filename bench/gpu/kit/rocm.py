"""The command `build`, which fits a kit for AMD's cards to its host, and the check that a kit fits.

HIP's runtime is a shared library whose major versions differ in their ABI, and a card runs only the code of
its own architecture. So the kit carries its sources: see bench/gpu/on_host.mk.
"""

import os
import re
import subprocess

from kit import bundle
from kit.processes import Process, find_tool, missing_tool, program_variables
from kit.run import Run

PARTS = ("programs",)
TOOL_SECONDS = 60
ADVICE = "run `kit build RESULTS_FOLDER` first"


class Unfit(Exception):
    """The kit cannot work on this host."""


def tool(name: str) -> str:
    if path := find_tool(name):
        return path
    raise Unfit(missing_tool(name))


def card_architecture() -> str:
    """That of the first card, which ROCR_VISIBLE_DEVICES can choose."""
    answer = subprocess.run([tool("rocminfo")], capture_output=True, text=True, timeout=TOOL_SECONDS)
    if name := re.search(r"^\s*Name:\s+(gfx\w+)\s*$", answer.stdout, re.MULTILINE):
        return name[1]
    last_line = (answer.stdout + answer.stderr).strip().rpartition("\n")[2]
    raise Unfit(f"rocminfo lists no card, and ends with: {last_line}")


def require_fitting_programs() -> None:
    if not bundle.BUILT_FOR.exists():
        raise Unfit(f"the last build did not finish: {ADVICE}")
    card, built_for = card_architecture(), bundle.BUILT_FOR.read_text().split()
    if card not in (name.partition(":")[0] for name in built_for):  # features such as :xnack- may follow
        raise Unfit(f"the programs are for {' and '.join(built_for)}, but the card is a {card}: {ADVICE}")
    started = subprocess.run(
        [bundle.BENCH, "--help"],
        env=os.environ | program_variables(),
        capture_output=True,
        text=True,
        timeout=TOOL_SECONDS,
    )
    if started.returncode != 0:
        raise Unfit(f"{ADVICE}, since {started.stderr.strip().removeprefix(f'{bundle.ROOT}/')}")


def run_build(run: Run) -> None:
    """A build that was cut off goes on from where it stopped."""
    if not run.select("programs", ["all"]):
        return
    hipcc, architecture = os.environ.get("HIPCC") or tool("hipcc"), card_architecture()
    command = [
        *(tool("make"), "-C", str(bundle.SOURCE), "-f", "bench/gpu/on_host.mk", "kit-programs"),
        *("HIP=1", f"HIPCC={hipcc}", f"HIP_ARCH={architecture}"),
    ]
    run.say(" ".join(command))
    bundle.BUILT_FOR.unlink(missing_ok=True)
    with Process(command, run.logs / "make.log", {"MAKEFLAGS": ""}) as process:
        is_finished = run.relay(process)
    run.judge("programs", "all", process.failure() if is_finished else "cut off", architecture=architecture)
