"""The memory that tables take, and that stays held after calls. Each test measures a process of its own."""

import subprocess
import sys

import pytest

MB = 1e6
PRELUDE = """
import os, re, resource, threading, numpy as np, torch, kern, kern.torch

def resident():
    return 1024 * int(re.search(r"Anonymous: +(\\d+)", open("/proc/self/smaps_rollup").read())[1])

def threads():
    return set(os.listdir("/proc/self/task"))

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

large = np.zeros(3_000_000, np.float32) + 1  # its AUC takes over 40 MB of scratch
tensor = torch.from_numpy(large)

def small_calls(array, times):
    for _ in range(times):
        kern.min_max(array[:8])
"""


def measure(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return [int(word) for word in done.stdout.split()]


def test_tables_take_their_own_size():
    (taken,) = measure("""
kern.torch.EmbeddingBags([(10, 16)])
before = resident()
bags = kern.torch.EmbeddingBags([(33_000, 16)] * 20)
print(resident() - before)
""")
    assert taken == pytest.approx(20 * 33_000 * 16 * 4, rel=0.1)


def test_scratch_is_held_once_and_then_given_back():
    one_count, all_counts, afterwards = measure("""
before = resident()
for count in 1, 2, 3:
    torch.set_num_threads(count)
    kern.auc(tensor, tensor)
    if count != 2:
        print(resident() - before)
kern.auc(large, large)  # NumPy's calls have a context of their own, which no call below uses
small_calls(tensor, 100)
print(resident() - before)
""")
    assert one_count > 40 * MB
    assert all_counts < 1.25 * one_count
    assert afterwards < 10 * MB


def test_a_loop_that_changes_threads_stops_allocating():
    first, last, has_same_threads = measure("""
kern.set_num_threads(2)
for turn in range(5):
    faults_before, threads_before = faults(), threads()
    kern.auc(large, large)
    small_calls(large, 100)
    for count in 1, 2:
        torch.set_num_threads(count)
        kern.auc(tensor, tensor)
        small_calls(tensor, 100)
    if turn in (0, 4):
        print(faults() - faults_before)
print(int(threads() == threads_before))
""")
    assert last < first / 10
    assert has_same_threads


def test_a_convolutions_staging_memory_is_kept_and_then_given_back():
    held, later_faults, afterwards = measure("""
layer, x = kern.torch.QuantizedConv(1024, 1, (1,), stride=100), torch.ones(1, 1024, 10_000)
layer(x[..., :9])
before = resident()
layer(x)
print(resident() - before)
faults_before = faults()
layer(x)
print(faults() - faults_before)
small_calls(tensor, 1100)
print(resident() - before)
""")
    assert held > 40 * MB and later_faults < 100 and afterwards < 10 * MB
