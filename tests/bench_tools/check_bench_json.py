"""Checks that a kern-bench result file has all that version 1 of the format promised, and names its GPU.

Usage: check_bench_json.py RESULTS.json
"""

import json
import sys
from pathlib import Path

promised = json.loads((Path(__file__).resolve().parents[1] / "fixtures" / "bench-v1.json").read_text())
actual = json.loads(Path(sys.argv[1]).read_text())


def check_fields(old, new):
    for key, value in old.items():
        assert type(new.get(key)) is type(value), f"{key} is missing or has changed its type"


assert actual["version"] == promised["version"]
check_fields(promised, actual)
check_fields(promised["machine"], actual["machine"])
assert actual["results"], "no results"
for result in actual["results"]:
    check_fields(promised["results"][0], result)
    assert min(result["ns"], result["ceiling_ns"], *result["peers"].values()) > 0
    assert result.get("operations", 1) > 0 and result.get("spread", 0) >= 0
    if result["device"] != "cpu":
        assert actual["machine"]["gpu"] and actual["machine"]["copy_gb_per_s"] > 0
