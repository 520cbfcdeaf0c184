"""TorchRec's DLRM on two ranks, sharded by TorchRec's planner and trained by its pipelines."""

import torch
import torch.distributed as dist
import torchrec
from harness import workflow
from sharded_training import CPU, META, keyed_jagged_tensor, set_weights, table_settings, whole, whole_state
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.train_pipeline import TrainPipelineBase, TrainPipelineSparseDist
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter
from training_jobs import RANKS, RATE, ROWS, Job

JOB = Job(pooling="sequence")  # for its tables of one width, which a DLRM needs
NUMBERS = 3


def batches(steps):
    for step in range(steps):
        generator = torch.Generator().manual_seed(RANKS * step + dist.get_rank())
        features = keyed_jagged_tensor(JOB.batch(step, dist.get_rank()))
        numbers = torch.randn(features.stride(), NUMBERS, generator=generator)
        yield Batch(numbers, features, torch.randint(2, (features.stride(),), generator=generator))


@workflow(
    ranks=RANKS,
    cases={
        "base": {"pipeline_type": TrainPipelineBase},
        "sparse_dist": {"pipeline_type": TrainPipelineSparseDist},
    },
    control={"rate": 2 * RATE},
)
def pipeline(pipeline_type, rate=RATE):
    tables = [torchrec.EmbeddingBagConfig(**table_settings(JOB, table)) for table in ROWS]
    collection = torchrec.EmbeddingBagCollection(tables, device=META)
    apply_optimizer_in_backward(RowWiseAdagrad, collection.parameters(), {"lr": rate, "eps": 1e-2})
    dlrm = DLRMTrain(DLRM(collection, NUMBERS, [8, 16], [8, 1], CPU))
    sharders = [EmbeddingBagCollectionSharder()]
    planner = EmbeddingShardingPlanner(
        Topology(world_size=RANKS, compute_device="cpu"),
        constraints={table: ParameterConstraints(compute_kernels=["fused"]) for table in ROWS},
    )
    plan = planner.collective_plan(dlrm, sharders, dist.group.WORLD)
    model = DistributedModelParallel(dlrm, device=CPU, plan=plan, sharders=sharders)
    set_weights(model, JOB.first_weights())

    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    sgd = KeyedOptimizerWrapper(dense, lambda parameters: torch.optim.SGD(parameters, RATE))
    optimizer = CombinedOptimizer([model.fused_optimizer, sgd])
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    trainer, source, outputs = pipeline_type(model, optimizer, CPU), batches(8), []
    for _ in range(5):
        outputs.append(trainer.progress(source))
        schedule.step()
    weights = {key: whole(tensor) for key, tensor in sorted(model.state_dict().items())}
    return {"plan": str(plan), "outputs": outputs, "weights": weights, "state": whole_state(model)}
