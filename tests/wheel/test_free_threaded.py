"""A free-threaded Python, which the extension would crash, is refused with a message."""

import os
from pathlib import Path

import pytest
from environments import Environment, attempt

PYTHON = Path(os.environ["FREE_THREADED_PYTHON"])
REFUSAL = "kern does not support free-threaded Python"

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="conda-forge gave no free-threaded Python")


def refusal_to_install(file: Path, folder: Path) -> str:
    finished = attempt(PYTHON, "-m", "pip", "install", "--no-deps", "--target", folder, file)
    assert finished.returncode == 1, finished.stdout
    return finished.stdout


def test_pip_refuses_the_wheel(wheel: Path, tmp_path: Path) -> None:
    assert "not a supported wheel" in refusal_to_install(wheel, tmp_path)


def test_the_source_distribution_refuses_to_build(sdist: Path, tmp_path: Path) -> None:
    assert REFUSAL in refusal_to_install(sdist, tmp_path)


@pytest.mark.parametrize("gil", "01")
@pytest.mark.parametrize("module", ["kern", "kern._native"])
def test_importing_another_pythons_copy_is_refused(from_wheel: Environment, module: str, gil: str) -> None:
    packages = str(from_wheel.find("kern").parent)
    finished = attempt(PYTHON, "-B", "-c", f"import {module}", PYTHONPATH=packages, PYTHON_GIL=gil)
    assert finished.returncode == 1 and f"ImportError: {REFUSAL}" in finished.stdout, finished.stdout
