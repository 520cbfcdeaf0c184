"""Runs the GPU kit as a user would. KERN_KIT names the folder that `make gpu-rehearsal` fills."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

KIT = Path(os.environ["KERN_KIT"]).resolve()
DEVICE = (KIT / "DEVICE").read_text().strip()
STAND_INS = Path(__file__).parent / "tools"


class Rehearsal:
    """One run of the kit. It finds only the tools in `tools`, and never a real toolkit's."""

    def __init__(self, folder, command, *options, kit=KIT, tools=STAND_INS, **variables):
        self.folder, self.command = folder / "results", command
        programs = folder / "programs"
        programs.mkdir()
        (programs / "dirname").symlink_to(shutil.which("dirname"))
        (programs / "mkdir").symlink_to(shutil.which("mkdir"))
        (programs / "rocminfo").symlink_to(STAND_INS / "rocminfo")  # without a card, no command would start
        variables |= {"PATH": f"{tools}:{programs}", "PYTHON": sys.executable}
        variables |= {"CUDA_HOME": str(folder), "ROCM_PATH": str(folder)}
        self.is_emulated = (kit / "REHEARSAL").exists()
        self.process = subprocess.Popen(
            [kit / "kit", command, self.folder, *options],
            # With one thread, PyTorch never spins while it waits for a core that another test has.
            env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = ""

    def wait_for(self, text):
        while text not in self.output:
            line = self.process.stdout.readline()
            assert line, self.output
            self.output += line
        return self

    def finish(self, status):
        """Expects an exit status and one archive, and reads that."""
        with self.process:
            self.output += self.process.stdout.read()
        assert self.process.returncode == status, self.output
        assert ("its times mean nothing" in self.output) == self.is_emulated
        assert os.listdir(self.folder) == [f"{self.command}.tar.gz"]
        with tarfile.open(self.folder / f"{self.command}.tar.gz") as archive:
            members = (member for member in archive if member.isfile())
            self.files = {Path(m.name).name: archive.extractfile(m).read().decode() for m in members}
        results = json.loads(self.files["results.json"])
        assert (results["version"], results["rehearsal"], results["finished"]) == (1, self.is_emulated, True)
        self.without_tool = results["without_tool"]
        self.entries = {f"{entry['part']}/{entry['name']}": entry for entry in results["results"]}
        self.failures = {name: entry["failure"] for name, entry in self.entries.items() if entry["failure"]}
        return self


def filters(*globs):
    return [word for glob in globs for word in ("--filter", glob)]
