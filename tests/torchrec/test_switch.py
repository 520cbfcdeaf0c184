"""install() and `python -m kern.fbgemm`. The real fbgemm_gpu is on the path unless a test takes it off."""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import fbgemm_gpu
import pytest
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import PoolingMode
from fbgemm_gpu.tbe.cache.kv_embedding_ops_inference import KVEmbeddingInference
from fbgemm_gpu.tbe.ssd import KVZCHParams, SSDTableBatchedEmbeddingBags
from programs import TORCHRUN, python

import kern.fbgemm

REAL_PACKAGE = Path(PathFinder.find_spec("fbgemm_gpu").origin).parent
LAUNCHER = "-m", "kern.fbgemm"

# A program that knows nothing of kern. Each of its processes reports whose package it got.
REPORT = """
import os

def report(*_):
    import fbgemm_gpu, torch
    total = torch.ops.fbgemm.asynchronous_complete_cumsum(torch.tensor([3, 4]))[-1]
    is_real_loaded = "/fbgemm_gpu/" in open("/proc/self/maps").read()
    os.write(1, f"{fbgemm_gpu.__spec__.origin} {is_real_loaded} {total}\\n".encode())
"""
ON_KERN = "kern.fbgemm False 7"

START_WORKERS = """
    import torch
    torch.multiprocessing.spawn(report)
    workers = {"num_workers": 1, "multiprocessing_context": "forkserver", "worker_init_fn": report}
    list(torch.utils.data.DataLoader([0], **workers))
"""


def script(folder, text):
    (folder / "program.py").write_text(text)
    return folder / "program.py"


def test_the_real_package_stays_unloaded():
    import torchrec.distributed.train_pipeline
    import torchrec.inference.modules  # noqa: F401

    assert "/fbgemm_gpu/" not in Path("/proc/self/maps").read_text()
    files = [
        str(vars(module).get("__file__"))
        for module in list(sys.modules.values())
        if hasattr(module, "__dict__")
    ]
    assert not [file for file in files if file.startswith(str(REAL_PACKAGE))]
    assert importlib.util.find_spec("fbgemm_gpu").origin == "kern.fbgemm"
    assert (REAL_PACKAGE / "sll").is_dir()
    assert importlib.util.find_spec("fbgemm_gpu.sll") is None


def test_a_second_install_changes_nothing():
    finders = list(sys.meta_path)
    kern.fbgemm.install()
    assert sys.meta_path == finders
    assert sys.modules["fbgemm_gpu"] is fbgemm_gpu


@pytest.mark.parametrize(
    ("statement", "error", "name"),
    [
        ("import fbgemm_gpu.sll", ModuleNotFoundError, "fbgemm_gpu.sll"),
        ("from fbgemm_gpu.tbe.bench import TBEDataConfig", ModuleNotFoundError, "fbgemm_gpu.tbe.bench"),
        (
            "from fbgemm_gpu.tbe.ssd import EnrichmentPolicy",
            ImportError,
            "fbgemm_gpu.tbe.ssd.EnrichmentPolicy",
        ),
        ("fbgemm_gpu.metrics", AttributeError, "fbgemm_gpu.metrics"),
        ("torch.ops.fbgemm.jagged_softmax", AttributeError, "the operator torch.ops.fbgemm.jagged_softmax"),
    ],
)
def test_what_kern_lacks_is_named(statement, error, name):
    with pytest.raises(error, match=f"^kern.fbgemm .*lacks {name}$"):
        exec(statement, {"fbgemm_gpu": fbgemm_gpu, "torch": torch})


@pytest.mark.parametrize("cls", [SSDTableBatchedEmbeddingBags, KVEmbeddingInference, KVZCHParams])
def test_key_value_tables_are_refused(cls):
    with pytest.raises(NotImplementedError, match=f"lacks {cls.__name__}"):
        cls(embedding_specs=[(10, 4)])


def test_pickles_name_only_fbgemms_modules():
    assert b"kern" not in pickle.dumps([SparseType.INT4, PoolingMode.MEAN, KVEmbeddingInference])


def test_torchscript_finds_the_source_of_an_enum():
    def is_mean(mode: PoolingMode) -> bool:
        return mode == PoolingMode.MEAN

    assert torch.jit.script(is_mean)(PoolingMode.MEAN)


def test_too_late_is_an_error():
    done = python("-c", "import fbgemm_gpu, kern.fbgemm; kern.fbgemm.install()", check=False)
    assert "RuntimeError: kern.fbgemm.install() came too late" in done.stderr


def test_too_late_after_one_library(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [PathFinder])
    monkeypatch.delitem(sys.modules, "fbgemm_gpu")
    monkeypatch.setattr(torch.ops, "loaded_libraries", {str(REAL_PACKAGE / "fbgemm_gpu_py.so")})
    with pytest.raises(RuntimeError, match="too late"):
        kern.fbgemm.install()


def test_two_lines_reach_workers_without_the_real_package(tmp_path):
    """The lines are under the main guard, which the workers do not run."""
    folders = [
        each
        for each in os.environ["PYTHONPATH"].split(os.pathsep)
        if Path(each).resolve() != REAL_PACKAGE.parent.resolve()
    ]
    main = """
if __name__ == "__main__":
    import importlib.util
    assert not importlib.util.find_spec("fbgemm_gpu")
    import kern.fbgemm
    kern.fbgemm.install()
    import torchrec
    report()
"""
    done = python(script(tmp_path, REPORT + main + START_WORKERS), PYTHONPATH=os.pathsep.join(folders))
    assert done.stdout.splitlines() == [ON_KERN] * 3


def test_the_launcher_reaches_workers(tmp_path):
    program = script(tmp_path, REPORT + 'if __name__ == "__main__":\n    report()' + START_WORKERS)
    assert python(*LAUNCHER, program).stdout.splitlines() == [ON_KERN] * 3


def test_the_launcher_switches_in_time_to_correct_torchrec(tmp_path):
    """It switches only once TorchRec's import is under way."""
    program = """
from torchrec.distributed import mc_embeddingbag
from torchrec.distributed.sharding.rw_sharding import InferRwPooledEmbeddingSharding as served
for function in mc_embeddingbag._create_mean_pooling_divisor, served.__init__:
    print(function.__globals__["__name__"])
"""
    assert python(*LAUNCHER, script(tmp_path, program)).stdout.split() == ["kern.fbgemm._torchrec_means"] * 2


@pytest.mark.parametrize(
    "command", [(*LAUNCHER, *TORCHRUN), (*TORCHRUN, *LAUNCHER)], ids=["outside", "inside"]
)
def test_the_launcher_with_torchrun(command, tmp_path):
    assert python(*command, script(tmp_path, REPORT + "report()")).stdout.splitlines() == [ON_KERN] * 2


DESCRIBE = """
import json, sys
heavy = [name for name in ("torch", "kern", "numpy") if name in sys.modules]
hook = getattr(sys.modules["sitecustomize"], "MARK", None)
print(json.dumps([sys.argv, sys.path, __name__, __spec__ and __spec__.name, sys.flags.optimize, heavy, hook]))
sys.exit(5)
"""


@pytest.mark.parametrize(
    ("launcher", "target"),
    [
        (("-O", *LAUNCHER), ["program.py"]),
        (("-Om", "kern.fbgemm"), ["-m", "program"]),
        (("-Omkern.fbgemm",), ["program.py"]),
    ],
)
def test_a_launched_program_sees_no_difference(launcher, target, tmp_path):
    script(tmp_path, DESCRIBE)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'the user has one too'")
    path = os.pathsep.join(
        [str(tmp_path / "site"), *map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep))]
    )
    plain, launched = (
        python(*start, *target, "--help", "-m", "a b", cwd=tmp_path, check=False, PYTHONPATH=path)
        for start in (["-O"], launcher)
    )
    assert (launched.returncode, launched.stderr) == (5, "")
    assert json.loads(launched.stdout) == json.loads(plain.stdout)


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-I", "program.py"]])
def test_the_launcher_explains_its_use(arguments):
    done = python(*LAUNCHER, *arguments, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("usage: python -m kern.fbgemm")


def test_the_launcher_refuses_a_python_that_would_skip_the_switch():
    start = (
        f"import runpy, sys; sys.path[:] = {sys.path}; runpy.run_module('kern.fbgemm', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-BE", "-c", start, "program.py"], capture_output=True, text=True)
    assert "-E, -I and -S turn this switch off" in done.stderr
