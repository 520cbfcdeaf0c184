"""Usage: run_workflows.py kern|fbgemm RESULTS NAME...

Runs the named workflows on one library. Each leaves RANK.pt or error.txt in RESULTS/LIBRARY/NAME/.
TorchRec takes seconds to import, so this process imports it once and forks the ranks. They run one
workflow after another, and are replaced only after a failure, which may leave a rank waiting in a collective.
"""

import gc
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from harness import load_workflows, running


def folder_of(workflow):
    return running.results / running.library / workflow.name


def run_as_rank(workflows, rank, ranks, store):
    if ranks > 1:
        os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(ranks))
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    for workflow in workflows:
        running.name = workflow.name
        run = workflow.reference if workflow.reference and running.library == "fbgemm" else workflow.run
        torch.manual_seed(0)
        try:
            torch.save(run(), folder_of(workflow) / f"{rank}.pt")
            if workflow.control and running.library == "kern":
                torch.manual_seed(0)
                torch.save(workflow.control(), folder_of(workflow) / f"control-{rank}.pt")
        except Exception:
            with open(folder_of(workflow) / "error.txt", "a") as file:
                file.write(f"On {running.library}, rank {rank}:\n{traceback.format_exc()}")
            sys.exit(1)
        if ranks > 1:
            dist.barrier()
        (folder_of(workflow) / "done").touch()


def run_until_a_failure(workflows, ranks):
    """Returns the exit status of the first rank that failed, or 0."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            fork.Process(target=run_as_rank, args=(workflows, rank, ranks, f"{folder}/store"))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        alive, status = {process.sentinel: process for process in processes}, 0
        while alive and not status:
            ended = alive.pop(multiprocessing.connection.wait(alive)[0])
            ended.join()
            status = ended.exitcode
        for process in alive.values():
            process.kill()
            process.join()
    return status


def run_all(workflows, ranks):
    while workflows:
        status = run_until_a_failure(workflows, ranks)
        workflows = [workflow for workflow in workflows if not (folder_of(workflow) / "done").exists()]
        if workflows:
            with open(folder_of(workflows.pop(0)) / "error.txt", "a") as file:
                file.write(f"On {running.library}, a rank ended with the status {status}.\n")


def main(library, results, *names):
    running.library, running.results = library, Path(results)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if library == "kern":
        import kern.fbgemm

        kern.fbgemm.install()
    import fbgemm_gpu

    assert (fbgemm_gpu.__spec__.origin == "kern.fbgemm") == (library == "kern")
    known = load_workflows()
    workflows = [known[name] for name in names]
    for workflow in workflows:
        folder_of(workflow).mkdir(parents=True)
    gc.freeze()  # or each rank's first collection would copy every page of the imported modules
    for ranks in sorted({workflow.ranks for workflow in workflows}):
        run_all([workflow for workflow in workflows if workflow.ranks == ranks], ranks)


if __name__ == "__main__":
    main(*sys.argv[1:])
