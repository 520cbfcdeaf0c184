"""What the wheel and the source distribution hold."""

import email
import os
import platform
import re
import tarfile
import zipfile
from pathlib import Path

from environments import ROOT, Environment, attempt, only, run


def committed(repository: Path, *paths: str) -> set[str]:
    return set(
        run("git", f"--git-dir={repository}", "ls-tree", "-r", "--name-only", "HEAD", *paths).splitlines()
    )


def test_the_wheel_is_for_manylinux_2_28_and_the_stable_abi(wheel: Path) -> None:
    assert re.fullmatch(rf"libkern-[\d.]+-cp311-abi3-manylinux_2_28_{platform.machine()}\.whl", wheel.name)


def test_glibc_2_28_resolves_all_that_is_not_pythons(from_wheel: Environment) -> None:
    """auditwheel cannot see a symbol that the linker did not find at all, since that has no version."""
    glibc = Path(os.environ["WHEEL_SYSROOT"]) / "lib64"
    command = only(glibc.glob("ld-linux-*")), "--library-path", glibc, from_wheel.find("kern/_native.abi3.so")
    trace = run(*command, LD_TRACE_LOADED_OBJECTS="1", LD_BIND_NOW="1", LD_WARN="1")
    assert f"libc.so.6 => {glibc}" in trace and "not found" not in trace
    missing = re.findall(r"undefined symbol: (\w+)", trace)
    assert missing and not [name for name in missing if not name.startswith(("Py", "_Py"))]


def test_the_extension_names_no_folder_of_this_machine(from_wheel: Environment) -> None:
    dynamic = run("readelf", "--dynamic", from_wheel.find("kern/_native.abi3.so"))
    assert "NEEDED" in dynamic and not re.search("RPATH|RUNPATH", dynamic)


def test_the_wheel_has_the_cuda_back_end_if_make_said_so(from_wheel: Environment) -> None:
    printed = attempt(from_wheel.python, "-I", "-c", "import kern; kern.synchronize('cuda')").stdout
    assert ("has no CUDA back end" in printed) == (os.environ["CUDA"] == "0"), printed


def test_the_wheel_holds_the_package_and_no_more(wheel: Path, repository: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if not name.endswith("/") and ".dist-info/" not in name}
    sources = {path.removeprefix("python/") for path in committed(repository, "python/kern")}
    assert files == sources | {"kern/_native.abi3.so"}


def test_the_wheel_has_the_licences_of_what_it_holds(from_wheel: Environment) -> None:
    phrases = {"LICENSE": "the kern authors", "SIMDe.txt": "Permission is hereby granted.*Evan Nemerson"}
    if os.environ["CUDA"] == "1":
        phrases |= {"NVIDIA-CUDA.txt": "License Agreement", "NVIDIA-CUB.txt": "NVIDIA.*Redistribution"}
    folder = from_wheel.find("libkern-*.dist-info/licenses")
    assert {file.name for file in folder.iterdir()} == set(phrases)
    for name, phrase in phrases.items():
        assert re.search(phrase, (folder / name).read_text(errors="replace"), re.DOTALL), name


def test_the_source_distribution_holds_what_make_and_cmake_read(sdist: Path, repository: Path) -> None:
    with tarfile.open(sdist) as archive:
        files = {name.partition("/")[2] for name in archive.getnames()}
    needed = committed(repository, "include", "packaging", "src", "python/kern", "python/native", "docs")
    assert needed | {"CMakeLists.txt", "LICENSE", "Makefile", "scripts/provide"} <= files


def test_the_description_is_the_readme_without_relative_links(from_wheel: Environment) -> None:
    metadata = email.message_from_string(from_wheel.find("libkern-*.dist-info/METADATA").read_text())
    description = str(metadata.get_payload())
    assert description.startswith((ROOT / "README.md").read_text().partition("[")[0])
    assert "docs/python.md" in description and not re.search(r"\]\((?!https://)", description)
