"""Processes that play the ranks. They fork from one that has imported PyTorch, which takes seconds."""

import functools
import gc
import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import pytest
import torch
import torch.distributed as dist

PATIENCE = 120  # seconds, after which a rank counts as hung
DIED = "died"


def end_group():
    """A DistributedDataParallel that outlived the group would join gloo's threads while it holds the GIL."""
    gc.collect()
    dist.destroy_process_group()


def serve(pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    gc.freeze()  # or each end_group() would search all that was imported
    while True:
        store, rank, size, job = pipe.recv()
        if dist.is_initialized():
            end_group()
        # The group outlives the job and our patience, so neither its end nor its timeout frees a hung rank.
        timeout = timedelta(seconds=2 * PATIENCE)
        dist.init_process_group("gloo", f"file://{store}", timeout, size, rank)
        try:
            pipe.send((job(), None))
        except BaseException:
            pipe.send((None, f"On rank {rank}: {traceback.format_exc()}"))


class Ranks:
    def __init__(self):
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["kern.torch.distributed", "torch._dynamo", "pytest"])
        self.workers = []

    def add_worker(self):
        ours, theirs = self.context.Pipe()
        process = self.context.Process(target=serve, args=[theirs], daemon=True)
        process.start()
        theirs.close()
        self.workers.append((process, ours))

    def run(self, size, function, *arguments):
        """Calls the function on each rank of a new group. Gives the results, with DIED for a dead rank."""
        while len(self.workers) < size:
            self.add_worker()
        pipes = [pipe for _, pipe in self.workers[:size]]
        with tempfile.TemporaryDirectory() as folder:
            for rank, pipe in enumerate(pipes):
                pipe.send((f"{folder}/store", rank, size, functools.partial(function, *arguments)))
            try:
                results = self.collect(pipes)
            except BaseException:
                self.stop()
                raise
        if any(result is DIED for result in results):
            self.stop()
        return results

    def collect(self, pipes):
        results = {}
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            ready = wait(waiting, PATIENCE)
            assert ready, f"ranks {[pipes.index(pipe) for pipe in waiting]} hang"
            try:
                results[ready[0]], failure = ready[0].recv()
            except EOFError:
                results[ready[0]], failure = DIED, None
            assert not failure, failure
        return [results[pipe] for pipe in pipes]

    def stop(self):
        for process, _ in self.workers:
            process.kill()
            process.join()
        self.workers = []


@pytest.fixture(scope="module")
def ranks():
    ranks = Ranks()
    yield ranks
    ranks.stop()
