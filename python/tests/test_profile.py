"""kern.profile(). The patterns themselves are tested in C."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kern

X = np.linspace(-1, 1, 1 << 16, dtype=np.float32).reshape(256, 256)


def calls_in(profile):
    return [event["name"] for event in json.loads(profile.trace())["traceEvents"] if event["ph"] == "X"]


def test_mistakes_are_found_and_measured(kind):
    x, indices, tables = kind(X), kind(np.zeros((4, 2), np.int64)), [kind(X.copy()) for _ in range(8)]
    with kern.profile() as profile:
        for _ in range(5):
            kern.linear(x, kern.PackedWeights(x))
            kern.quantize(x, *kern.choose_qparams(*map(np.asarray, kern.min_max(x))))
            for table in tables:
                kern.embedding_bag(table, indices)
    found = {finding.pattern: finding for finding in profile.findings}
    assert {"repeated_packing", "range_then_quantize", "lookup_loop"} <= set(found)
    assert all(f.verdict == "not_measured" and f.speedup is None for f in found.values())

    profile.measure(seconds=0.3, max_bytes=1)
    assert all("memory" in finding.reason for finding in profile.findings)
    profile.measure(seconds=60)
    assert all(
        f.speedup == pytest.approx(f.seconds_as_is / f.seconds_as_advised, rel=0.01) for f in profile.findings
    )
    assert json.loads(profile.report("json"))["version"] == 1
    assert found["repeated_packing"].advice in profile.report()


def test_good_use_has_no_findings():
    with kern.profile() as profile:
        weights = kern.PackedWeights(X)
        for _ in range(5):
            kern.linear(X, weights)
            kern.quantize_dynamic(X)
    assert profile.findings == []


def test_the_trace_has_the_calls_of_all_threads_within_the_block():
    kern.min_max(X)
    with kern.profile() as profile, ThreadPoolExecutor(3) as pool:
        list(pool.map(kern.transpose, [X] * 30))
    kern.min_max(X)
    assert calls_in(profile) == ["kern_transpose"] * 30


def test_a_full_log_counts_the_rest():
    with kern.profile(max_bytes=4096) as profile:
        for _ in range(200):
            kern.min_max(X[0])
    report = json.loads(profile.report("json"))
    assert report["dropped"] > 0 and report["calls"] + report["dropped"] == 200


def test_misuse_is_refused_and_an_exception_ends_the_block():
    with pytest.raises(KeyError), kern.profile() as profile:
        with pytest.raises(RuntimeError, match="already being profiled"), kern.profile():
            pass
        with pytest.raises(RuntimeError, match="has ended"):
            profile.report()
        kern.transpose(X)
        raise KeyError
    with kern.profile():
        kern.min_max(X)
    assert calls_in(profile) == ["kern_transpose"]
    with pytest.raises(ValueError, match="format must be 'text' or 'json'"):
        profile.report("xml")
