"""Make builds the package's extension, and takes CUDA, HIP, CC and the like from the environment."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError


class BuildWithMake(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if sys.platform != "linux":
            raise PlatformError("kern's Python package is for Linux only")
        if not shutil.which("make"):
            raise PlatformError("building kern needs GNU make and a C compiler")
        folder = os.environ.get("BUILD") or "build"
        made = f"{folder}/python/_native.abi3.so"
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(["make", f"-j{jobs}", f"BUILD={folder}", f"PYTHON={sys.executable}", made], check=True)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(made, target)


def readme_for_pypi() -> str:
    """The README with its relative links as plain paths, since on PyPI they would lead nowhere."""

    def spell_out(link: re.Match[str]) -> str:
        text, path = link["text"], link["path"]
        return text if not path else f"`{path}`" if text == path else f"{text} (`{path}`)"

    relative_link = r"!?\[(?P<text>[^\[\]]+)\]\((?!\w+:)(?P<path>[^)#]*)[^)]*\)"
    readme = re.sub(relative_link, spell_out, Path("README.md").read_text(encoding="utf-8"))
    return readme + "\nThe manual and the headers that this page names are in the source distribution.\n"


if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("kern does not support free-threaded Python: install it with a standard build of Python")

# A folder that stayed would bring the files of earlier builds into the wheel.
with tempfile.TemporaryDirectory() as staging:
    setup(
        version=".".join(
            re.findall(r"#define KERN_VERSION_\w+ (\d+)", Path("include/kern/core.h").read_text())
        ),
        long_description=readme_for_pypi(),
        long_description_content_type="text/markdown",
        ext_modules=[Extension("kern._native", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithMake},
        options={"build": {"build_base": staging}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
