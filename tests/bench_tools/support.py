"""What the tests of the benchmark's tools share."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def result(case, ns, **more):
    return {"family": "quantize", "case": case, "device": "cpu", "threads": 1, "ns": ns} | more


class ToolTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, results, isa="avx512", **more):
        path = self.folder / name
        path.write_text(json.dumps({"machine": {"cpu": "Some CPU", "isa": isa}, "results": results} | more))
        return path

    def run_tool(self, tool, *arguments, status):
        """Returns all that it printed. Only the page may use what pip installed."""
        options = ["-B"] if tool == "page" else ["-B", "-S"]
        done = subprocess.run(
            [sys.executable, *options, "-m", f"report.{tool}", *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT / "bench")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        self.assertNotIn("Traceback", done.stdout)
        self.assertNotIn("Warning", done.stdout)
        return done.stdout
