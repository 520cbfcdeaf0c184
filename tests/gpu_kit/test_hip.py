"""What the kit and the Python package do only on AMD's cards.

Beside the rehearsal, these tests use the real kit, whose programs are linked against the real HIP runtime.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rehearsal import KIT, STAND_INS, Rehearsal, filters

BUILD = KIT.parent
BUNDLE = BUILD / "gpu-bundle"
EXTENSION = BUNDLE / "python/kern/_native.abi3.so"
SONAME, RUNTIME = re.search(
    r"(libamdhip64\S+) => (\S+)", subprocess.check_output(["ldd", EXTENSION], text=True)
).groups()
OTHER_SONAME = SONAME[:-1] + "1"


def copy_with_other_soname(original, copy):
    Path(copy).write_bytes(Path(original).read_bytes().replace(SONAME.encode(), OTHER_SONAME.encode()))


# ---- AMD's tools ----


def test_check_names_the_parts_that_amd_has_no_tool_for(tmp_path):
    run = Rehearsal(tmp_path, "check", *filters("memory", "warp/*")).finish(0)
    assert set(run.entries) == {"suites/memory", "warp/warp-primitives"}
    assert list(run.without_tool) == ["memcheck", "racecheck"]
    assert "racecheck: NOT RUN, since AMD has no tool" in run.files["summary.txt"]


def test_such_a_part_alone_is_no_success(tmp_path):
    assert (
        "nothing to run" in Rehearsal(tmp_path, "check", "--only", "memcheck").finish(1).failures["kit/check"]
    )


def test_rocprof_counts_the_call_and_not_its_warm_up(tmp_path):
    names = ["min_max/f32", "forward/dlrm/f32"]
    run = Rehearsal(tmp_path, "time", *filters(*(f"rocprof-*/{name}" for name in names))).finish(0)
    for name in names:
        [read], [written] = (run.entries[f"rocprof-{way}/{name}"]["kernels"] for way in ("reads", "writes"))
        assert read["dram_read_kib"] == read["vector_instructions"] == written["dram_written_kib"] == 1024
    assert re.search(r"min_max/f32 +some +5\.0 +1\n", run.files["summary.txt"])


# ---- Another ROCm, and another card ----


@pytest.fixture
def bundle(tmp_path):
    return Path(shutil.copytree(BUNDLE, tmp_path / "bundle"))


def test_a_kit_for_another_runtime_says_what_to_do(tmp_path, bundle):
    copy_with_other_soname(BUNDLE / "kern-bench", bundle / "kern-bench")
    failures = Rehearsal(tmp_path, "time", kit=bundle).finish(1).failures
    assert list(failures) == ["kit/time"]
    assert re.match(f"run `kit build.*{OTHER_SONAME}", failures["kit/time"])


def test_a_host_without_a_card_is_told_so(tmp_path):
    assert "lists no card" in Rehearsal(tmp_path, "tune", CARD="").finish(1).failures["kit/tune"]


def test_build_fits_the_kit_to_another_card(tmp_path, bundle):
    def run(name, command, *options, **variables):
        (tmp_path / name).mkdir()
        return Rehearsal(tmp_path / name, command, *options, kit=bundle, CARD="gfx942", **variables)

    assert "card is a gfx942: run `kit build" in run("before", "check").finish(1).failures["kit/check"]

    log, compiler = tmp_path / "compiler.log", str(STAND_INS / "compiler")
    host = {"tools": f"{STAND_INS}:{os.environ['PATH']}", "CC": compiler, "HIPCC": compiler}
    host |= {"HIP_HOME": str(Path(shutil.which("hipcc") or "/opt/rocm/bin/hipcc").resolve().parents[1])}
    run("fails", "build", **host | {"HIPCC": shutil.which("false"), "CC": shutil.which("false")}).finish(1)
    assert "did not finish" in run("between", "check").finish(1).failures["kit/check"]

    programs = [file.relative_to(BUNDLE) for file in [*BUNDLE.glob("*-*"), *BUNDLE.rglob("*.so")]]
    for program in programs:
        (bundle / program).unlink()
    run("works", "build", **host, ORIGINAL_BUILD=str(BUILD), COMPILER_LOG=str(log)).finish(0)
    assert len(programs) == 6 and all((bundle / program).exists() for program in programs)
    kernels = [line for line in log.read_text().splitlines() if ".cu " in line]
    assert {name for line in kernels for name in re.findall(r"--offload-arch=(\S+)", line)} == {"gfx942"}

    # The new programs get as far as the real runtime, which finds no card here unless the host has one.
    after = run("after", "check", *filters("suites/memory"), ROCR_VISIBLE_DEVICES="-1").finish(1)
    assert "cannot use HIP device 0" in after.files["suites-memory.log"]


# ---- One runtime in a Python process ----

PRINT_RUNTIMES = """
import numpy, kern._hip_runtime
assert kern.min_max(numpy.ones(3, "float32")) == (1, 1)
print(*kern._hip_runtime.loaded_runtimes())
"""


@pytest.fixture
def pytorchs_runtime(tmp_path):
    """A package `torch` that is laid out as a ROCm wheel is, and loads a copy of the runtime by its path."""
    runtime = tmp_path / "torch/lib/libamdhip64.so"
    runtime.parent.mkdir(parents=True)
    shutil.copy(RUNTIME, runtime)
    runtime.with_name("libtorch_hip.so").touch()
    (tmp_path / "torch/__init__.py").write_text(f"import ctypes\nctypes.CDLL({str(runtime)!r})\n")
    return runtime


def run_python(folder, code):
    variables = {"PYTHONPATH": f"{BUNDLE / 'python'}:{folder}", "ROCR_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-B", "-P", "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("imports", ["kern, torch", "torch, kern"])
def test_kern_shares_pytorchs_runtime_in_either_order(tmp_path, pytorchs_runtime, imports):
    ran = run_python(tmp_path, f"import {imports}" + PRINT_RUNTIMES)
    assert ran.stdout == f"{pytorchs_runtime}\n", ran.stderr


def test_a_pytorch_without_rocm_is_not_imported(tmp_path, pytorchs_runtime):
    pytorchs_runtime.with_name("libtorch_hip.so").unlink()
    ran = run_python(tmp_path, PRINT_RUNTIMES + "kern.synchronize()")
    assert ran.stdout == f"{Path(RUNTIME).resolve()}\n", ran.stderr
    assert "NotImplementedError: cannot use HIP device 0" in ran.stderr


def test_a_pytorch_of_another_rocm_is_refused(tmp_path, pytorchs_runtime):
    copy_with_other_soname(RUNTIME, pytorchs_runtime)
    error = run_python(tmp_path, "import kern").stderr
    assert re.search(f"ImportError: .* needs {SONAME}, .* is {pytorchs_runtime}, .* HIPCC", error), error


def test_arrays_are_refused_once_there_are_two_runtimes(tmp_path, pytorchs_runtime):
    code = f"import ctypes; ctypes.CDLL({RUNTIME!r}); import kern, torch; torch.Tensor = int\n"
    error = run_python(tmp_path, code + "kern._libraries.current_stream(1, 0)").stderr
    assert re.search(f"RuntimeError: .* several HIP runtimes.*{pytorchs_runtime}", error), error


# ---- ROCm's tensors ----


def test_the_package_takes_rocms_tensors():
    tests = KIT / "python/tests"
    command = [
        sys.executable,
        "-P",
        "-m",
        "pytest",
        tests / "test_cuda_vendors.py",
        tests / "test_cuda_streams.py",
    ]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(KIT / "python")}, check=True)
