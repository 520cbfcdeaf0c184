"""The benchmark that times both libraries runs, and their results agree before it times them."""

import json
import subprocess
import sys
from pathlib import Path


def test_both_libraries_are_timed(tmp_path):
    program, path = Path(__file__).parents[2] / "bench/python", tmp_path / "results.json"
    options = "--smoke", "--filter", "py_torchrec_[st][ta][eb]*/*B=1*", "--json", path
    subprocess.run([sys.executable, program, *options], check=True)
    results = json.loads(path.read_text())["results"]
    assert {result["family"] for result in results} == {"py_torchrec_step", "py_torchrec_tables"}
    assert all(result["peers"]["fbgemm_gpu"] > 0 for result in results)
