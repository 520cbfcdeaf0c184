"""Times a job on kern.fbgemm and on the real fbgemm_gpu, which cannot share a process.

Each library gets one worker process, which lives through all the cases. The workers take short turns on the
same CPUs, and keep the time themselves, so no message is inside the clock.
"""

import functools
import gc
import importlib.util
import logging
import multiprocessing
import os
import statistics
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Protocol

import torch
import torch.distributed as dist
from allocator import spare_page_faults
from measure import Contender, Setup, compare, now
from report.results import BadInput

TURN_SECONDS = 0.12


class Job(Protocol):
    """It is made in each worker, with PyTorch's generator seeded alike, in a process group of one rank.

    Its module must not import torchrec or fbgemm_gpu at the top, since the worker chooses the library later.
    """

    def results(self) -> Mapping[str, torch.Tensor]:
        """What the libraries must agree on before they are timed."""

    def prepare(self) -> None:
        """Draws a fresh input, outside the clock."""

    def run(self) -> object: ...


def has_torchrec() -> bool:
    return importlib.util.find_spec("torchrec") is not None


def contenders(make_job: Callable[[], Job], setup: Setup, tolerance: float) -> dict[str, Contender]:
    """kern, and fbgemm_gpu if that is installed. `make_job` is pickled, so give a class or a partial()."""
    has_peer = importlib.util.find_spec("fbgemm_gpu") is not None
    workers = {name: _worker(name, setup) for name in ["kern", "fbgemm_gpu"][: 1 + has_peer]}
    for worker in workers.values():
        worker.send(make_job)
    ours, *others = _answers(*workers.values())
    for theirs in others:
        for what in ours:
            compare(f"the {what} of fbgemm_gpu", ours[what], theirs[what], tolerance)
    return {name: Contender([], own_clock=partial(_take_turn, worker)) for name, worker in workers.items()}


@functools.cache
def _worker(library: str, setup: Setup) -> Connection:
    # LLVM's OpenMP threads would spin for 200 ms after a turn, on the CPUs that the other worker then needs.
    os.environ.setdefault("KMP_BLOCKTIME", "2")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_work, args=(library, setup, theirs), daemon=True).start()
    theirs.close()
    return ours


def _answers(*workers: Connection) -> list[Any]:
    try:
        answers = [worker.recv() for worker in workers]
    except EOFError:
        raise BadInput("a library's worker process has died") from None
    for answer in answers:
        if isinstance(answer, str):
            raise BadInput(f"a library's worker process failed:\n{answer}")
    return answers


def _take_turn(worker: Connection) -> list[float]:
    worker.send(None)
    return _answers(worker)


def _work(library: str, setup: Setup, parent: Connection) -> None:
    """A message is a job to make, or None for a turn at the last job. A failure is answered with its text."""
    spare_page_faults()
    logging.disable(logging.WARNING)  # TorchRec's advice would bury the results
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", "fbgemm::.* an autograd kernel was not registered")
    torch.set_num_threads(setup.threads)
    if setup.device.type == "cuda":
        torch.cuda.set_device(setup.device.index or 0)
    if library == "kern":
        importlib.import_module("kern.fbgemm").install()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    cpus, job = sorted(os.sched_getaffinity(0)), None
    while True:
        try:
            make_job = parent.recv()
        except EOFError:
            return
        try:
            if make_job is None and job is not None:
                os.sched_setaffinity(0, cpus[:1] if setup.threads == 1 else cpus)
                parent.send(_median_ns(job, setup))
                continue
            os.sched_setaffinity(0, cpus)  # the two workers build their jobs at once
            job = None
            gc.collect()
            torch.manual_seed(1)
            job = make_job()
            parent.send({what: x.detach().cpu().double().numpy() for what, x in job.results().items()})
        except Exception:
            parent.send(traceback.format_exc())


def _median_ns(job: Job, setup: Setup) -> float:
    """The first run does not count, since the other worker has just had the caches."""
    times: list[int] = []
    deadline = time.monotonic() + (0 if setup.smoke else TURN_SECONDS)
    while len(times) < 2 or time.monotonic() < deadline:
        job.prepare()
        start = now(setup.device)
        job.run()
        times.append(now(setup.device) - start)
    return statistics.median(times[1:])
