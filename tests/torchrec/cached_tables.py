"""Usage: python -m kern.fbgemm cached_tables.py FOLDER

It needs the emulated package, whose GPU takes PyTorch's CPU tensors.
It takes the ways by which TorchRec reaches the tables without a flush(): in training on two ranks, and in
serving. Cached tables must give the bits of tables on the device.
"""

import copy
import functools
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fbgemm_gpu.split_table_batched_embeddings_ops_common import ComputeDevice, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen
from served_models import Holder, bag_collection, batch, plain, quantized
from sharded_training import Trainer, by_feature, keyed_jagged_tensor
from torchrec.distributed.model_parallel import DMPCollection
from torchrec.distributed.types import DMPCollectionContext
from torchrec.fx import symbolic_trace
from training_jobs import RANKS, Job

JOB = Job("table_column_wise", options={"cache_load_factor": 1.0})  # both ranks get shards of the same shapes


def new_model(location):
    """On a CPU, TorchRec asks for HOST tables under every kernel."""
    build = SplitTableBatchedEmbeddingBagsCodegen.__init__

    def build_elsewhere(self, embedding_specs, **options):
        build(self, [(*spec[:2], location, ComputeDevice.CUDA) for spec in embedding_specs], **options)

    with mock.patch.object(SplitTableBatchedEmbeddingBagsCodegen, "__init__", build_elsewhere):
        return Trainer(JOB).model


def synchronizer(model):
    """DMPCollection's sync(), with the ranks as replicas. Its constructor refuses a CPU."""
    context = DMPCollectionContext(module=None, plan=model.plan, sharding_group_size=1)
    context.replica_pg = dist.group.WORLD
    replicas = DMPCollection.__new__(DMPCollection)
    vars(replicas).update(vars(model), _ctxs=[context], _custom_all_reduce=None, _use_sharded_relay=False)
    replicas._group_sharded_modules([context])
    replicas._cache_sync_tensors([context])
    return replicas.sync


def trained(location, folder):
    model, rank = new_model(location), dist.get_rank()
    state, table = model.state_dict(), model.module.tables.embedding_bags["users"].weight
    uses = [
        synchronizer(model),
        table.clone,
        lambda: table.data.mul_(2),
        functools.partial(dcp.save, state, checkpoint_id=folder / location.name),
        lambda: table.requires_grad_(False).clone(),
        lambda: table.requires_grad_().clone(),
        model.module.tables.reset_parameters,
        functools.partial(dcp.load, state, checkpoint_id=folder / location.name),
        lambda: [shard.tensor.clone() for tensor in state.values() for shard in tensor.local_shards()],
    ]
    torch.manual_seed(0)
    found = []
    for use in uses:
        output = by_feature(model(keyed_jagged_tensor(JOB.batch(0, rank))))
        JOB.loss(output, 0, rank).backward()
        made = use()
        found.append([output, made if isinstance(made, torch.Tensor | list) else None])
    caches = [
        each.cache_info() for each in model.module.tables._lookups[0].modules() if hasattr(each, "iter")
    ]
    assert caches and all(caches) == (location == EmbeddingLocation.MANAGED_CACHING)
    return found


def served(location):
    build = IntNBitTableBatchedEmbeddingBagsCodegen.__init__

    def build_elsewhere(self, embedding_specs, **options):
        build(self, [(*spec[:4], location) for spec in embedding_specs], **options, cache_load_factor=1.0)

    torch.manual_seed(0)
    with mock.patch.object(IntNBitTableBatchedEmbeddingBagsCodegen, "__init__", build_elsewhere):
        model, other = (quantized(Holder(bag_collection("ab", means="")), split=True) for _ in range(2))
    features, table = batch("ab"), model.sparse.embedding_bags["a"].weight
    found = [plain(model(features))]
    model.load_state_dict(copy.deepcopy(other.state_dict()))
    found.append(plain(model(features)))
    traced = symbolic_trace(model, leaf_modules=[IntNBitTableBatchedEmbeddingBagsCodegen.__name__])
    for each in model, torch.jit.script(traced):
        each(features)
        table.data[:, 0] += 1
        found.append(plain(each(features)))
    return found


def compare(results):
    cached, on_device = results(EmbeddingLocation.MANAGED_CACHING), results(EmbeddingLocation.DEVICE)
    torch.testing.assert_close(cached, on_device, rtol=0, atol=0)


def run_as_rank(rank, folder):
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    compare(functools.partial(trained, folder=folder))


if __name__ == "__main__":
    torch.set_num_threads(1)
    # In the emulated package only NumPy's arrays are on the host.
    mock.patch("kern.fbgemm._ops.pooled.on_host", torch.Tensor.numpy).start()
    torch.multiprocessing.start_processes(run_as_rank, (Path(sys.argv[1]),), RANKS, start_method="fork")
    compare(served)
