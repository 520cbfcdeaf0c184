"""Observers that threads share lose no batch, and leave no lock held in a forked child."""

import copy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kern
from kern.torch import Observer


def count_of(observer):
    return kern.Observer.from_bytes(bytes(observer.state.tolist())).count


def test_threads_that_bring_the_first_batches_together(monkeypatch):
    """The first thread to make room for the channels pauses, and gives the other its chance to overtake."""
    observer, create = Observer(channel_axis=1), kern._native.observer_create
    is_pausing, has_overtaken = threading.Event(), threading.Event()

    def slowly(*args):
        if not is_pausing.is_set():
            is_pausing.set()
            has_overtaken.wait(0.5)
        return create(*args)

    monkeypatch.setattr(kern._native, "observer_create", slowly)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(observer, torch.ones(2, 3))
        assert is_pausing.wait(60)
        observer(torch.full((2, 3), 255.0))
        has_overtaken.set()
        first.result()
    assert count_of(observer) == 12
    assert observer.calculate_qparams()[0].tolist() == [1, 1, 1]


def test_a_replica_of_data_parallel_reports_to_its_original():
    observer = Observer(channel_axis=1)
    replica, independent = copy.copy(observer), copy.deepcopy(observer)  # a replica is a shallow copy
    replica(torch.ones(2, 3))
    assert (count_of(observer), count_of(independent)) == (6, 0)


FORKING = """
import os, signal, threading, warnings, numpy, kern
warnings.simplefilter("ignore", DeprecationWarning)
kern.set_num_threads(2)
x = numpy.ones((1 << 17, 4), numpy.float32)
{setup}
has_begun, is_over = threading.Event(), False
def keep_observing():
    while not is_over:
        observe()
        has_begun.set()
threads = [threading.Thread(target=keep_observing) for _ in range(2)]
for thread in threads:
    thread.start()
has_begun.wait()
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(10)
        before = count()
        user = threading.Thread(target=observe)
        user.start()
        user.join()
        os._exit(0 if before % (1 << 19) == 0 and count() == before + (1 << 19) else 1)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
is_over = True
"""
SETUPS = {
    "numpy": """
observer = kern.Observer("histogram")
observe, count = lambda: observer.observe(x), lambda: observer.count
""",
    "module": """
import torch, kern.torch
observer = kern.torch.Observer(channel_axis=1)
observe = lambda: observer(torch.from_numpy(x))
count = lambda: kern.Observer.from_bytes(bytes(observer.state.tolist())).count
""",
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_child_forked_during_observe_has_whole_batches_and_goes_on(setup):
    program = FORKING.format(setup=SETUPS[setup])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["0"] * 3, "")
