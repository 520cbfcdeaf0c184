"""Make builds the package's extension, and takes CUDA, CC and the like from the environment."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError


class BuildWithMake(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if not shutil.which("make"):
            raise PlatformError("building kern needs GNU make and a C compiler")
        folder = os.environ.get("BUILD") or "build"
        made = f"{folder}/python/_native.abi3.so"
        jobs = len(os.sched_getaffinity(0))
        subprocess.run(["make", f"-j{jobs}", f"BUILD={folder}", f"PYTHON={sys.executable}", made], check=True)
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(made, target)


# A folder that stayed would bring the files of earlier builds into the wheel.
with tempfile.TemporaryDirectory() as staging:
    setup(
        version=".".join(
            re.findall(r"#define KERN_VERSION_\w+ (\d+)", Path("include/kern/core.h").read_text())
        ),
        ext_modules=[Extension("kern._native", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithMake},
        options={"build": {"build_base": staging}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
