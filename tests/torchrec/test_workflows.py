"""Compares each workflow's results on kern with those on FBGEMM. `-k NAME` runs only some workflows."""

import platform
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from harness import LIBRARIES, load_workflows

WORKFLOWS = load_workflows()


def runs_here(workflow):
    return platform.machine() == "x86_64" or not workflow.x86_only


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """The folder of the selected workflows' results. The libraries run at once, since they swap files."""
    folder = tmp_path_factory.mktemp("workflows")
    selected = [
        item.callspec.params["name"] for item in request.session.items if "results" in item.fixturenames
    ]
    names = [name for name in dict.fromkeys(selected) if runs_here(WORKFLOWS[name])]
    runner = Path(__file__).with_name("run_workflows.py")
    processes = [subprocess.Popen([sys.executable, runner, library, folder, *names]) for library in LIBRARIES]
    try:
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(0.05)
    finally:
        for process in processes:
            process.kill()
    assert not any(statuses), "run_workflows.py failed"
    return folder


def load(results, library, name, prefix=""):
    folder = results / library / name
    if (folder / "error.txt").exists():
        pytest.fail((folder / "error.txt").read_text(), pytrace=False)
    ranks = range(WORKFLOWS[name].ranks)
    return [torch.load(folder / f"{prefix}{rank}.pt", weights_only=False) for rank in ranks]


def leaves(value, path="rank "):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}{key}/")
    else:
        yield path[:-1], value


def differences(ours, theirs, tolerance):
    """Maps the path of each result that differs to a description of the difference."""
    ours, theirs = dict(leaves(ours)), dict(leaves(theirs))
    assert ours, "the workflow returned nothing"
    found = dict.fromkeys(ours.keys() - theirs.keys(), "only kern has it")
    found |= dict.fromkeys(theirs.keys() - ours.keys(), "kern lacks it")
    for path in ours.keys() & theirs.keys():
        a, b = ours[path], theirs[path]
        if isinstance(a, torch.Tensor | float):
            allowed = tolerance if isinstance(a, float) or a.is_floating_point() else 0
            try:
                torch.testing.assert_close(a, b, rtol=allowed, atol=allowed)
            except AssertionError as error:
                found[path] = " ".join(str(error).split())
        elif a != b:
            found[path] = f"{a!r} on kern, and {b!r} beside it"
    return found


@pytest.mark.parametrize("name", WORKFLOWS)
def test_kern_agrees(name, results):
    workflow = WORKFLOWS[name]
    if not runs_here(workflow):
        pytest.skip("FBGEMM gives these results on x86-64 only")
    expected = load(results, "fbgemm", name)
    found = differences(load(results, "kern", name), expected, workflow.tolerance)
    if found:
        pytest.fail("\n".join(f"{path}: {found[path]}" for path in sorted(found)), pytrace=False)
    if workflow.control:
        control = load(results, "kern", name, "control-")
        assert differences(control, expected, workflow.tolerance), "the comparison missed its control"
