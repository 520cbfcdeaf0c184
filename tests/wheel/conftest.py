"""Installs the package by each route, outside the checkout. `make test-wheel` runs these tests."""

import os
from pathlib import Path

import pytest
from environments import ROOT, Environment, only, run


@pytest.fixture(scope="session")
def wheel() -> Path:
    return only(Path(os.environ["WHEEL_DIST"]).glob("*.whl"))


@pytest.fixture(scope="session")
def sdist() -> Path:
    return only(Path(os.environ["WHEEL_DIST"]).glob("*.tar.gz"))


@pytest.fixture(scope="session")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A repository whose one commit is the working tree, with the changes that are not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", "--quiet", "--bare", folder)
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test",
    ]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=The working tree", cwd=ROOT)
    return folder


@pytest.fixture(scope="session")
def from_wheel(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Environment:
    return Environment(tmp_path_factory.mktemp("wheel")).install(wheel)


@pytest.fixture(scope="session")
def from_sdist(sdist: Path, tmp_path_factory: pytest.TempPathFactory) -> Environment:
    return Environment(tmp_path_factory.mktemp("sdist")).install(sdist, **as_the_wheel_was_built())


@pytest.fixture(scope="session")
def from_git(repository: Path, tmp_path_factory: pytest.TempPathFactory) -> Environment:
    url = f"git+{repository.as_uri()}"
    return Environment(tmp_path_factory.mktemp("git")).install(url, **as_the_wheel_was_built())


@pytest.fixture(scope="session")
def from_plain_sdist(sdist: Path, tmp_path_factory: pytest.TempPathFactory) -> Environment:
    """Built as on a user's machine: by the default compiler, with the dependencies that make finds."""
    if os.environ["PLAIN_SDIST"] == "0":
        pytest.skip("PLAIN_SDIST=0 leaves out the build that the compiler's cache cannot serve")
    return Environment(tmp_path_factory.mktemp("plain")).install(sdist, CUDA="0")


def as_the_wheel_was_built() -> dict[str, str]:
    """Make's variables for a build that reuses the wheel's objects. ccache has none of nvcc's."""
    names = "CC", "CFLAGS", "CPPFLAGS", "WERROR", "KERNEL_OBJECTS", "LDFLAGS"
    return {name: os.environ[name] for name in names if name in os.environ} | {"CUDA": "0"}
