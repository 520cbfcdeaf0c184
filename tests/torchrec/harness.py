"""Workflows: functions that run once on kern and once on the real fbgemm_gpu, and must give the same results.

A workflow lives in a file named workflows_*.py, which imports torchrec and fbgemm_gpu as a user does:

    @workflow(cases={"sum": {"mean": False}, "mean": {"mean": True}})
    def pooled_lookup(mean):
        ...
        return {"output": output, "weights": weights}

It returns tensors, numbers and strings, in any nesting of dicts and lists. It starts with PyTorch's generator
seeded, but the two libraries draw differently, so it sets the weights of its tables itself.
run_workflows.py runs the workflows, and test_workflows.py compares their results.
"""

import dataclasses
import functools
import importlib
import time
from collections.abc import Callable
from pathlib import Path

import torch.distributed as dist

LIBRARIES = "kern", "fbgemm"


@dataclasses.dataclass(frozen=True)
class Workflow:
    name: str
    run: Callable
    reference: Callable | None
    control: Callable | None
    ranks: int
    tolerance: float
    x86_only: bool


WORKFLOWS: dict[str, Workflow] = {}


def workflow(
    function=None, *, cases=None, ranks=1, tolerance=1e-5, reference=None, control=None, x86_only=False
):
    """Registers a workflow.

    cases      maps the name of each case to the function's keyword arguments.
    ranks      above 1, runs the function on that many gloo ranks, and compares each rank's results.
    tolerance  is both absolute and relative. Integers and bytes must always be equal.
    reference  runs in FBGEMM's place, with the same arguments, where FBGEMM refuses a CPU or is wrong.
    control    holds keyword arguments, such as a doubled learning rate, for a second run on kern. The
               comparison must catch that run.
    x86_only   skips the workflow on other processors, where FBGEMM rounds differently or lacks a kernel.
    """

    def register(function):
        for case, arguments in (cases or {"": {}}).items():
            name = f"{function.__name__}-{case}" if case else function.__name__
            assert name not in WORKFLOWS, f"two workflows are named {name}"
            run = functools.partial(function, **arguments)
            instead = reference and functools.partial(reference, **arguments)
            wrong = control and functools.partial(run, **control)
            WORKFLOWS[name] = Workflow(name, run, instead, wrong, ranks, tolerance, x86_only)
        return function

    return register(function) if function else register


def load_workflows():
    for path in sorted(Path(__file__).parent.glob("workflows_*.py")):
        importlib.import_module(path.stem)
    return WORKFLOWS


@dataclasses.dataclass
class Running:
    """What this process runs. run_workflows.py fills it in."""

    library: str = "kern"
    results: Path = Path()
    name: str = ""

    def folder(self, library):
        return self.results / library / self.name


running = Running()


def swap_files(write):
    """Calls write(folder), and returns the folder that the same workflow wrote under the other library."""
    [other] = set(LIBRARIES) - {running.library}
    mine, theirs = running.folder(running.library), running.folder(other)
    if not (mine / "written").exists():  # a control must leave the first run's files alone
        (mine / "files").mkdir(exist_ok=True)
        write(mine / "files")
        if dist.is_initialized():
            dist.barrier()
        (mine / "written").touch()
    while not (theirs / "written").exists():
        if (theirs / "error.txt").exists():
            raise RuntimeError(f"the workflow failed under {other} before it wrote its files")
        time.sleep(0.01)
    return theirs / "files"
