"""Starting, watching and stopping the programs that do a command's work."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from kit import bundle

POLL_SECONDS = 0.02
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)
TOOLKIT_VARIABLE, USUAL_TOOLKIT = (
    ("ROCM_PATH", "/opt/rocm") if bundle.IS_HIP else ("CUDA_HOME", "/usr/local/cuda")
)


class Follower:
    """Reads a file that another process is still writing."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def new_lines(self) -> list[str]:
        """The whole lines that have come since the last call."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._position += len(whole + newline)
        return (whole + newline).decode(errors="replace").splitlines()


class Process:
    """A program whose output goes to a log. Leaving its `with` block ends it and all that it started."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, variables: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        self.began = time.monotonic()
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(variables or {})},
                process_group=0,
                preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # if the kit is killed
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def is_running(self) -> bool:
        return self._child.poll() is None

    def stop(self) -> None:
        """Does not wait: a process that is stuck in the driver must not hold up the archive."""
        if self.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    @property
    def status(self) -> int:
        """Of a process that has ended."""
        return self._child.returncode

    def failure(self) -> str | None:
        """How a process that has ended went wrong, if it did."""
        if self.status < 0:
            return f"killed by {signal.Signals(-self.status).name}"
        return f"exit status {self.status}" if self.status else None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def last_lines(self, count: int) -> str:
        return "\n".join("    " + line[:300] for line in self.output().splitlines()[-count:])


def toolkit_folder() -> Path:
    return Path(os.environ.get(TOOLKIT_VARIABLE, USUAL_TOOLKIT))


def find_tool(name: str) -> str | None:
    """A program of the CUDA Toolkit, or of ROCm."""
    return shutil.which(name) or shutil.which(name, path=toolkit_folder() / "bin")


def missing_tool(name: str) -> str:
    return f"{name} is neither on the PATH nor in ${TOOLKIT_VARIABLE}/bin"


def program_variables() -> dict[str, str]:
    """For the C programs. Python's processes must not get these, since PyTorch has libraries of its own."""
    return rocm_variables() if bundle.IS_HIP else cublas_variables()


def rocm_variables() -> dict[str, str]:
    """Lets the loader find HIP's runtime and BLAS."""
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(toolkit_folder() / "lib")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def cublas_variables() -> dict[str, str]:
    """Names cuBLAS, since the loader searches neither the toolkit nor Python's wheels."""
    if bundle.IS_REHEARSAL or os.environ.get("KERN_CUBLAS"):
        return {}
    folders = [toolkit_folder() / "lib64", *(f for p in sys.path for f in Path(p).glob("nvidia/*/lib"))]
    files = (f / f"libcublas.so.{major}" for major in (13, 12) for f in folders)
    return next(({"KERN_CUBLAS": str(file)} for file in files if file.exists()), {})


def python_variables(package: Path) -> dict[str, str]:
    """For a Python process that is to import kern from `package`, and the kit."""
    folders = [str(package), str(bundle.DRIVER), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "PYTHONUNBUFFERED": "1"}
