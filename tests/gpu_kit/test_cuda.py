"""Rehearses what the kit does only on NVIDIA's cards."""

from rehearsal import Rehearsal, filters


def test_a_missing_sanitizer_is_a_failure(tmp_path):
    run = Rehearsal(tmp_path, "check", *filters("memory"), tools=tmp_path).finish(1)
    assert set(run.failures) == {"memcheck/all", "racecheck/all"}
    assert run.entries["suites/memory"]["passed"] > 0


def test_a_sanitizers_finding_is_a_failure(tmp_path):
    finding = "Invalid __global__ read of size 16 bytes"
    run = Rehearsal(tmp_path, "check", *filters("memcheck/memory"), FINDING=finding).finish(1)
    assert finding in run.failures["memcheck/memory"]
