"""Python environments in which nothing of the checkout, or of the make that runs the tests, can be seen."""

import os
import subprocess
import sys
import textwrap
import venv
from collections.abc import Iterable
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[2]

_OF_MAKE = "MAKEFLAGS MAKELEVEL MFLAGS BUILD CC CFLAGS CPPFLAGS CUDA DEPS KERNEL_OBJECTS LDFLAGS WERROR"
_OF_PYTHON = "PYTHONPATH LD_LIBRARY_PATH KERN_OPENBLAS OPENBLAS_NUM_THREADS"
_WITHHELD = {*_OF_MAKE.split(), *_OF_PYTHON.split()}


def only(paths: Iterable[Path]) -> Path:
    (path,) = paths
    return path


def attempt(
    *command: str | Path, cwd: Path | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail. Its `stdout` has the errors too."""
    inherited = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    return subprocess.run(
        command,
        cwd=cwd,
        env=inherited | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def run(*command: str | Path, cwd: Path | None = None, **variables: str) -> str:
    """Runs a command that must succeed, and returns all that it printed."""
    finished = attempt(*command, cwd=cwd, **variables)
    assert finished.returncode == 0, finished.stdout
    return finished.stdout


class Environment:
    """A virtual environment that starts empty."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin/python"

    def install(self, requirement: str | Path, **variables: str) -> Self:
        pip = [sys.executable, "-m", "pip", "--python", str(self.python), "--disable-pip-version-check"]
        run(*pip, "install", "--no-compile", requirement, cwd=self.folder, **variables)
        return self

    def execute(self, program: str, **variables: str) -> str:
        return run(self.python, "-I", "-c", textwrap.dedent(program), cwd=self.folder, **variables)

    def find(self, pattern: str) -> Path:
        """The one installed file that matches."""
        return only(self.folder.glob(f"lib/python*/site-packages/{pattern}"))
