"""Fails if a public function is neither timed by a case of kern-bench nor listed here as no kernel."""

import argparse
import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from .results import BadInput, run_tool

NO_KERNELS = (
    # Lifetimes and descriptions
    "kern_*_create kern_*_destroy kern_*_describe kern_*row_bytes kern_weights_*size kern_cache_describe",
    "kern_windows_output_shape",
    # Contexts and memory
    "kern_context_set_* kern_context_switch_stream kern_alloc* kern_free kern_copy kern_synchronize",
    "kern_version kern_last_error kern_cpu_isa",
    # Checkpoints
    "kern_observer_save* kern_observer_load kern_cache_flush kern_cache_invalidate",
    # The call log and the advisor
    "kern_log_* kern_report_*",
)


def public_kernels(folder: Path) -> dict[str, Path]:
    """The header of each."""
    patterns = " ".join(NO_KERNELS).split()
    kernels = {}
    for header in sorted(folder.glob("*.h")):
        code = re.sub(r"/\*.*?\*/|//[^\n]*|^#[^\n]*", "", header.read_text(), flags=re.DOTALL | re.MULTILINE)
        for name in re.findall(r"\bKERN_API\b[^;(]*\b(kern_\w+)\s*\(", code):
            if not any(fnmatchcase(name, pattern) for pattern in patterns):
                kernels[name] = header
    if not kernels:
        raise BadInput(f"no header in {folder} declares a kernel")
    return kernels


def timed_functions(program: str) -> set[str]:
    """Those that some case calls while its clock runs. The recommender is no benchmark of its parts."""
    timed = set()
    for device in "cpu", "cuda":
        listing = subprocess.run([program, "--calls", "--device", device], stdout=subprocess.PIPE, text=True)
        if listing.returncode != 0:
            raise BadInput(f"{program} --calls --device {device} failed")
        timed |= {line.split()[-1] for line in listing.stdout.splitlines() if not line.startswith("dlrm/")}
    return timed


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench-coverage", description=__doc__)
    parser.add_argument("headers", type=Path, help="the folder of the public headers")
    parser.add_argument("program", help="kern-bench")
    options = parser.parse_args()
    kernels, timed = public_kernels(options.headers), timed_functions(options.program)
    untimed = [name for name in kernels if name not in timed]
    for name in untimed:
        print(f"{kernels[name]}: {name} has no benchmark")
    if untimed:
        print("Time it as bench_check(kern_...(...)) in a case, or add it to NO_KERNELS in " + __file__)
        return 1
    print(f"All {len(kernels)} public kernels have a benchmark.")
    return 0


if __name__ == "__main__":
    run_tool("bench-coverage", main)
