"""Rehearses the GPU kit in the emulator. These tests hold for both vendors."""

import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from rehearsal import DEVICE, KIT, Rehearsal, filters

sys.path.insert(0, str(KIT / "driver"))
from kit import cases

SANITIZERS = {"cuda": ["memcheck", "racecheck"], "hip": []}[DEVICE]
PROFILERS = {"cuda": ["ncu"], "hip": ["rocprof-reads", "rocprof-writes"]}[DEVICE]


def altered_package(folder, original, code):
    """Options that give the kit a copy of a package, with `code` at the end of its __init__.py."""
    shutil.copytree(KIT / original / "kern", folder / "package" / "kern")
    with (folder / "package" / "kern" / "__init__.py").open("a") as file:
        file.write(code)
    return ["--package", folder / "package"]


def kit_with_python_tests(folder, code):
    """A copy of the kit in which `code` is the only Python test."""
    kit = folder / "kit"
    shutil.copytree(KIT, kit, ignore=shutil.ignore_patterns("tests", "sweep"))
    (kit / "python" / "tests").mkdir()
    (kit / "python" / "tests" / "test_it.py").write_text(
        "import pytest\npytestmark = pytest.mark.cuda\n" + code
    )
    return kit


# ---- check ----


def test_check_runs_every_part(tmp_path):
    kit = kit_with_python_tests(tmp_path, "def test_imports(): import kern")
    run = Rehearsal(tmp_path, "check", *filters("memory", "transpose", "warp/*", "python/*"), kit=kit).finish(
        0
    )
    suites = {f"{p}/{s}" for p in ("suites", *SANITIZERS) for s in ("memory", "transpose")}
    assert set(run.entries) == suites | {"warp/warp-primitives", "python/pytest"}
    assert all(entry["passed"] > 0 for entry in run.entries.values())


def test_the_bundled_python_tests_have_all_that_they_import():
    files = [file for file in (KIT / "python/tests").glob("test_*.py") if "mark.cuda" in file.read_text()]
    assert files
    command = [sys.executable, "-P", "-m", "pytest", "-m", "cuda", "--collect-only", *files]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(KIT / "python")}, check=True)


def test_a_skipped_python_test_is_a_failure(tmp_path):
    kit = kit_with_python_tests(tmp_path, "def test_passes(): pass\ndef test_skips(): pytest.skip('no GPU')")
    run = Rehearsal(tmp_path, "check", "--only", "python", kit=kit).finish(1)
    assert re.match("1 passed and 1 did not: .*test_skips", run.failures["python/pytest"])


def test_a_check_that_runs_out_of_time_says_so(tmp_path):
    run = Rehearsal(tmp_path, "check", "--only", "suites", "--seconds", "0.5").finish(1)
    assert any(failure.startswith("cut off after") for failure in run.failures.values())
    assert {"suites/gemm", "suites/layers", "suites/cache"} <= set(run.entries)


def test_a_filter_that_leaves_nothing_is_a_failure(tmp_path):
    assert (
        "nothing to run" in Rehearsal(tmp_path, "check", *filters("nonesuch")).finish(1).failures["kit/check"]
    )


# ---- time ----


def test_time_runs_every_part(tmp_path):
    run = Rehearsal(tmp_path, "time").finish(0)
    for name in cases.HEADLINE:
        entry = run.entries[f"headline/{name}"]
        assert min(timed["us"] for timed in (entry["kern"], entry["ceiling"], *entry["peers"].values())) > 0
        assert ("cache_off" if name.startswith("cache") else "pytorch") in entry["peers"]
    assert all(run.entries[f"kernels/{name}"]["operations"] for name in cases.TRACED)
    for part in PROFILERS:
        assert all(run.entries[f"{part}/{name}"]["kernels"][0]["registers"] == 1024 for name in cases.COUNTED)
    assert len(json.loads(run.files["bench-1.json"])["results"]) == run.entries["bench/*"]["cases"] > 0
    assert "fbgemm_gpu is not installed" in run.files["summary.txt"]


FAULTY_KERNELS = """
import os
_quantize, _update = quantize, embedding_update

def quantize(x, *arguments):
    codes = _quantize(x, *arguments)
    codes[77] ^= hasattr(x, "is_cuda")
    return codes

def transpose(x):
    os.abort()

def embedding_update(tables, bags, *arguments, **options):
    _update(tables, bags, *arguments, **options)
    if hasattr(bags.indices, "is_cuda"):
        tables[0].rows[min(set(range(200)) - set(bags.indices.tolist()))] += 1
"""


def test_each_fault_costs_only_its_own_case(tmp_path):
    chosen = ["headline/" + name for name in ("backward/dlrm/f32", "quantize/f32", "transpose/4")]
    options = filters(*chosen, "headline/min_max/f16", f"{PROFILERS[0]}/min_max/f16")
    package = altered_package(tmp_path, "python", FAULTY_KERNELS)
    run = Rehearsal(tmp_path, "time", *options, *package, tools=tmp_path).finish(1)
    assert "rows that the batch does not name have changed" in run.failures[chosen[0]]
    assert "differs from the CPU's, first at element 77" in run.failures[chosen[1]]
    assert "SIGABRT" in run.failures[chosen[2]]
    assert "neither on the PATH" in run.failures[f"{PROFILERS[0]}/all"]
    assert len(run.failures) == 4 and run.entries["headline/min_max/f16"]["kern"]["us"] > 0


HANGS_IN_TRANSPOSE = "\nimport time\ndef transpose(x): time.sleep(50)\n"


def start_run_that_hangs(folder):
    options = ["--only", "headline", *filters("min_max/f32", "transpose/*")]
    package = altered_package(folder, "python", HANGS_IN_TRANSPOSE)
    return Rehearsal(folder, "time", *options, *package).wait_for("min_max/f32")


def test_a_run_that_is_stopped_keeps_its_results(tmp_path):
    run = start_run_that_hangs(tmp_path)
    run.process.send_signal(signal.SIGTERM)
    run.finish(1)
    assert run.entries["headline/min_max/f32"]["kern"]["us"] > 0
    assert list(run.failures.values()) == ["cut off", *["cut off before it started"] * 2]


def test_a_run_that_is_killed_leaves_valid_results(tmp_path):
    run = start_run_that_hangs(tmp_path)
    with run.process:
        run.process.kill()
    results = json.loads((run.folder / "time" / "results.json").read_text())
    assert not results["finished"]
    assert [entry["name"] for entry in results["results"]] == ["min_max/f32"]


def test_kern_bench_keeps_its_json_when_it_is_killed(tmp_path):
    command = [KIT / "kern-bench", "--device", DEVICE, "--smoke", "--json", tmp_path / "bench.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bench:
        assert any(re.match(r" *3/\d+", line) for line in bench.stdout)
        bench.kill()
    assert len(json.loads((tmp_path / "bench.json").read_text())["results"]) >= 3


@pytest.mark.parametrize("row_bytes", [68, 136, 512])
@pytest.mark.parametrize("loads", [1, 8])
def test_the_ceiling_reads_the_whole_of_each_row_and_fills_the_output(row_bytes, loads):
    library = ctypes.CDLL(str(KIT / "libceilings.so"))
    library.emulator_share_host_memory()
    library.kit_move_rows.restype = ctypes.c_char_p
    matrix, indices = np.zeros((64, row_bytes), np.uint8), np.array([5, 62, 3])
    rows = (ctypes.c_int64 * 4)(matrix.ctypes.data, indices.ctypes.data, len(indices), row_bytes)

    def gather():
        output = np.full(4096, 0xFF, np.uint8)
        place, size = ctypes.c_void_p(output.ctypes.data), ctypes.c_int64(output.nbytes)
        assert library.kit_move_rows(rows, 1, place, size, 0, loads, None) is None
        return output

    assert not gather().any()
    matrix[indices, 0], matrix[indices, -1] = 1, 2
    assert sorted(gather().tolist())[-7:] == [0, 1, 1, 1, 2, 2, 2]


# ---- tune ----


def table_rows(text):
    return dict(re.findall(r"^TUNING\((\w+), (.*)\)$", text, re.MULTILINE))


def test_tune_sweeps_every_row_and_writes_the_table(tmp_path):
    run = Rehearsal(tmp_path, "tune").finish(0)
    old, new = table_rows((KIT / "tuning_table.inc").read_text()), table_rows(run.files["tuning_table.inc"])
    assert list(new) == list(old) and "Tuned on: the CUDA emulator." in run.files["tuning_table.inc"]
    for row, columns in new.items():
        entry = run.entries[f"rows/{row}"]
        assert columns == ", ".join(map(str, entry["winner"]["tuning"]))
        assert old[row] == ", ".join(map(str, entry["trials"][0]["tuning"]))
        assert len(entry["trials"]) > 1


# The table's tuning of FORWARD_F32 seems to spill, and any other of MAP gives a wrong code. min_max() leaves
# the work to PyTorch, so it never consults its row.
FAULTY_VARIANTS = """
from kit.sweep import Tuner
_choose, _inspect, _quantize, _min_max, is_tables = Tuner.choose, Tuner.inspect, quantize, min_max, True

def choose(tuner, tuning):
    global is_tables
    is_tables = tuning[:3] == tuner.candidates()[0][:3]
    _choose(tuner, tuning)

def inspect(tuner):
    return _inspect(tuner)[0], 8 * (is_tables and tuner._row == b"FORWARD_F32")

Tuner.choose, Tuner.inspect = choose, inspect

def quantize(x, *arguments):
    codes = _quantize(x, *arguments)
    codes[0] ^= not is_tables
    return codes

def min_max(x):
    return x.float().aminmax() if hasattr(x, "is_cuda") else _min_max(x)
"""


def test_a_variant_that_spills_or_errs_cannot_win(tmp_path):
    package = altered_package(tmp_path, "sweep", FAULTY_VARIANTS)
    run = Rehearsal(tmp_path, "tune", *filters("FORWARD_F32", "MAP", "MIN_MAX"), *package).finish(1)
    forward = run.entries["rows/FORWARD_F32"]
    assert not forward["failure"] and forward["winner"]["tuning"][:3] != forward["trials"][0]["tuning"][:3]
    assert "differs from the CPU's" in run.failures["rows/MAP"]
    assert "never consulted this row" in run.failures["rows/MIN_MAX"]
    old, new = table_rows((KIT / "tuning_table.inc").read_text()), table_rows(run.files["tuning_table.inc"])
    assert [row for row in old if new[row] != old[row]] == ["FORWARD_F32"]
