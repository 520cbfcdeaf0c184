"""The Python benchmarks run, check what they time, and write what the benchmark report reads."""

import importlib
import json
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import kern

PROGRAM = Path(__file__).parents[2] / "bench/python"
KERN_BENCH_SAMPLE = Path(__file__).parents[2] / "tests/fixtures/bench-v1.json"


@pytest.fixture(scope="module")
def bench():
    """The program's modules. It runs in this process, since a new one would spend seconds on imports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(PROGRAM), *sys.path])
        runpy.run_path(str(PROGRAM / "__main__.py"))
        names = "calls", "command", "embeddings", "linear", "measure", "quality", "report.results"
        return SimpleNamespace(**{name.split(".")[-1]: importlib.import_module(name) for name in names})


@pytest.fixture
def run(bench, tmp_path):
    """Makes a smoke run, and returns the path of its JSON."""

    def run(*arguments):
        path = tmp_path / "new/results.json"
        assert bench.command.main(["--smoke", "--json", str(path), *arguments]) == 0
        return path

    threads = torch.get_num_threads(), kern.get_num_threads()
    yield run
    torch.set_num_threads(threads[0])
    kern.set_num_threads(threads[1])


def types(members):
    return {key: type(value) for key, value in members.items()}


def test_the_report_reads_every_case(bench, run, capsys):
    run("--list")
    listed = capsys.readouterr().out.split()
    path = run("--threads", "2")
    left_out = "OpenBLAS" in capsys.readouterr().out

    (read,) = bench.results.read_runs([str(path)])
    results = {result.name: result for result in read.results}
    assert list(results) == [name for name in listed if not (left_out and name.endswith("/gemm"))]
    written, promised = (json.loads(file.read_text()) for file in (path, KERN_BENCH_SAMPLE))
    assert written["version"] == promised["version"]
    assert types(written["machine"]) == types(promised["machine"])
    of_c = types(promised["results"][0])
    del of_c["bytes"], of_c["ceiling_ns"]  # no ceiling is timed
    assert all(of_c.items() <= types(entry).items() for entry in written["results"])
    setup = read.setup
    assert (setup.device, setup.threads, setup.isa, setup.smoke) == ("cpu", 2, kern.cpu_isa(), True)
    assert ("pytorch", torch.__version__) in read.peer_versions

    stages = "forward", "backward", "step"
    forward, backward, step = (results[f"py_{stage}/adagrad/3x50x8,B=4,L=5,zipf"] for stage in stages)
    assert set(step.peers) == {"eager", "compiled", "eager_dense", "compiled_dense"}
    assert step.ns == forward.ns + backward.ns
    assert set(results["py_linear/dynamic/M=5,N=48,K=64"].peers) > {"float"}


def test_a_recommenders_step_and_the_cost_of_tables_are_timed(run):
    results = json.loads(run("--filter", "py_*_step/*").read_text())["results"]
    assert [r["case"] for r in results] == ["clicks", "ranking", "retrieval", "wide", "T=1", "T=101"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_quality_of_a_model_is_measured(bench, run, capsys, monkeypatch):
    monkeypatch.setattr(
        bench.quality, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1)
    )  # to save time
    run("--quality")
    errors = dict(re.findall(r"^tiny +(\d) bits +([\d.]+)", capsys.readouterr().out, re.MULTILINE))
    assert 0 <= float(errors["8"]) <= float(errors["4"]) < 0.01


def test_filter(run):
    results = json.loads(run("--filter", "py_backward/sgd/*uniform").read_text())["results"]
    assert [(r["family"], r["case"]) for r in results] == [("py_backward", "sgd/3x50x8,B=4,L=5,uniform")]


def test_results_replace_the_old_file_whole(run, tmp_path):
    old = tmp_path / "old.json"
    old.write_text("earlier")
    old.chmod(0o600)
    (tmp_path / "new").mkdir()
    (tmp_path / "new/results.json").symlink_to(old)
    with old.open() as reader:
        assert run("--filter", "py_backward/sgd/*uniform").is_symlink()
        assert reader.read() == "earlier"  # so the file was never half written
    assert json.loads(old.read_text())["results"] and old.stat().st_mode & 0o777 == 0o600


def test_every_function_of_arrays_is_timed(bench):
    functions = {name for name in kern.__all__ if name.islower() and callable(getattr(kern, name))}
    others = {
        "cpu_isa",
        "empty",
        "get_num_threads",
        "profile",
        "row_bytes",
        "mx4_row_bytes",
        "set_num_threads",
        "synchronize",
        "windows_output_shape",
    }
    assert functions - others <= set(bench.calls.KERN)


def test_a_gpu_gets_only_what_runs_there(run, capsys):
    run("--list", "--device", "cuda:1")
    names = capsys.readouterr().out.split()
    assert "py_call/pytorch/quantize" in names and any(name.startswith("py_step/") for name in names)
    assert not [name for name in names if "numpy" in name or "linear" in name]


def test_the_clock_waits_for_a_gpu_around_each_stage(bench, monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: events.append(f"wait {device}"))
    forward, backward, draw = (
        lambda name=name: events.append(name) for name in ("forward", "backward", "draw")
    )
    bench.measure.sample(bench.measure.Contender([forward, backward], draw), 1, torch.device("cuda:1"))
    wait = "wait cuda:1"
    assert events == ["draw", wait, "forward", wait, wait, "backward", wait]


def test_contenders_take_turns_and_a_prepared_one_is_not_repeated(bench):
    events = []
    contenders = {
        name: bench.measure.Contender([lambda name=name: events.append(name)], lambda: events.append("draw"))
        for name in ("kern", "peer")
    }
    samples = bench.measure.take_turns(contenders, bench.measure.Setup(torch.device("cpu"), 1, smoke=False))
    assert len(samples["peer"]) >= bench.measure.LEAST_ROUNDS
    assert events[::2] == ["draw"] * 2 * len(samples["peer"])
    assert set(zip(events[1::4], events[3::4], strict=True)) == {("kern", "peer"), ("peer", "kern")}


def test_a_backward_that_is_not_compiled_is_refused(bench, run):
    with (
        torch.compiler.set_stance("force_eager"),
        pytest.raises(bench.results.BadInput, match="left the back"),
    ):
        run("--filter", "py_step/*")


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_a_missed_update_is_refused(bench, run, monkeypatch, optimizer):
    monkeypatch.setattr(bench.embeddings.KernTrainer, "backward", lambda self: None)
    with pytest.raises(bench.results.BadInput, match="the update of eager differs"):
        run("--filter", f"py_step/{optimizer}/*")


@pytest.mark.parametrize("wrong", [lambda a: a.x, lambda a: a.x.T + 1, lambda a: a.x.T * float("nan")])
def test_a_wrong_result_is_refused_and_keeps_the_last_results(bench, run, monkeypatch, wrong):
    path = run("--filter", "*/transpose")
    before = path.read_text()
    monkeypatch.setitem(bench.calls.KERN, "transpose", wrong)
    with pytest.raises(bench.results.BadInput, match="numpy's transpose"):
        run("--filter", "*/transpose")
    assert path.read_text() == before


@pytest.mark.parametrize("arguments", [("--threads", "0"), ("--device", "tpu"), ("--device", "cuda:x")])
def test_bad_options(run, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        run(*arguments)
    assert f"{arguments[0]} must be" in capsys.readouterr().err


def test_what_is_absent_is_named(bench, run):
    with pytest.raises(bench.results.BadInput, match="no case matches 'nothing'"):
        run("--filter", "nothing")
    with pytest.raises(bench.results.BadInput, match="finds no device cuda:99"):
        run("--device", "cuda:99")
