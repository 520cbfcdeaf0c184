"""Where things lie in the folder that bundle.mk fills."""

from pathlib import Path

DRIVER = Path(__file__).resolve().parents[1]
ROOT = DRIVER.parent

DEVICE_TESTS = ROOT / "kern-device-tests"
WARP_PRIMITIVES = ROOT / "warp-primitives"
BENCH = ROOT / "kern-bench"
CEILINGS = ROOT / "libceilings.so"
TUNING_TABLE = ROOT / "tuning_table.inc"

PACKAGE = ROOT / "python"
PYTHON_TESTS = PACKAGE / "tests"
SWEEP_PACKAGE = ROOT / "sweep"  # its extension holds every candidate of the tuned kernels

# Only a kit for AMD's cards has these: see rocm.py.
SOURCE = ROOT / "source"
BUILT_FOR = ROOT / "BUILT_FOR"  # the architectures of the programs

DEVICE = (ROOT / "DEVICE").read_text().strip()  # "cuda" or "hip", as the C programs' --device takes it
IS_HIP = DEVICE == "hip"

# A bundle that was linked against the emulator has this file. It runs tiny cases, whose times mean nothing.
IS_REHEARSAL = (ROOT / "REHEARSAL").exists()
