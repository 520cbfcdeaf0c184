"""FBGEMM's two classes of training tables, called directly, and TorchRec's unsharded modules over them."""

import contextlib
import copy
import warnings
from itertools import pairwise

import pytest
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BoundsCheckMode,
    EmbeddingLocation,
    PoolingMode,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    DenseTableBatchedEmbeddingBagsCodegen,
    SplitTableBatchedEmbeddingBagsCodegen,
    WeightDecayMode,
)
from harness import swap_files, workflow
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

SHAPES, EQUAL_SHAPES, FEATURES, BATCH, STEPS = [(11, 8), (7, 4)], [(11, 8), (7, 8)], [0, 0, 1], 5, 3
BY_RANK = [[2, 3], [0, 4], [1, 1]]


def filled(module):
    torch.manual_seed(1)
    for table in module.split_embedding_weights():
        table.copy_(torch.rand(table.shape) - 0.5)
    return module


def fused(shapes=SHAPES, **options):
    specs = [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in shapes]
    return filled(SplitTableBatchedEmbeddingBagsCodegen(specs, FEATURES, **{"learning_rate": 0.1, **options}))


def draw(sizes=None):
    bags = sum(map(sum, sizes)) if sizes else BATCH * len(FEATURES)
    offsets = functional.pad(torch.randint(4, (bags,)).cumsum(0), (1, 0))
    return torch.randint(7, (int(offsets[-1]),)), offsets


def train(module, weighted=False, sizes=None, wanted=None):
    """Takes some steps, and returns all that they gave."""
    seen = []
    for _ in range(STEPS):
        indices, offsets = draw(sizes)
        weights = torch.rand(len(indices), requires_grad=True) if weighted else None
        output = module(indices, offsets, weights, wanted, sizes)
        output.backward(torch.randn(output.shape).to(output.dtype))
        seen.append({"output": output.detach(), "of_weights": weights.grad if weighted else None})
    return seen


def contents(module):
    return {"tables": module.split_embedding_weights(), "state": module.split_optimizer_states()}


# ---- Beside FBGEMM ----

LOOKUPS = {
    "sum": {},
    "mean": {"pooling_mode": PoolingMode.MEAN},
    "sequence": {"pooling_mode": PoolingMode.NONE, "shapes": EQUAL_SHAPES},
    "weighted": {"weighted": True},
    "some_weights": {"weighted": True, "wanted": torch.tensor([1, 0, 1], dtype=torch.int32)},
    "variable": {"sizes": BY_RANK},
    "variable_weighted": {"sizes": BY_RANK, "weighted": True},
}
ROWWISE = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "eps": 0.01}
OPTIMIZERS = {
    "adagrad": {"optimizer": EmbOptimType.EXACT_ADAGRAD, "eps": 0.01},
    "rowwise": ROWWISE,
    "clipped": {"gradient_clipping": True, "max_gradient": 0.3},
    "bound_without_clipping": {"max_gradient": 0.3},
    "sgd_never_decays": {"weight_decay": 0.3, "weight_decay_mode": WeightDecayMode.L2},
    "rowwise_without_a_mode": {**ROWWISE, "weight_decay": 0.3},
}


@workflow(cases=LOOKUPS | OPTIMIZERS)
def fused_tables(weighted=False, sizes=None, wanted=None, **options):
    with warnings.catch_warnings(action="ignore"):  # of a decay that has no effect
        module = fused(**options)
    return {"steps": train(module, weighted, sizes, wanted), **contents(module)}


def dense_tables(weighted=False, sizes=None, wanted=None, shapes=SHAPES, **options):
    module = filled(DenseTableBatchedEmbeddingBagsCodegen(shapes, FEATURES, use_cpu=True, **options))
    steps = train(module, weighted, sizes, wanted)
    return {"steps": steps, "gradient": module.weights.grad, "state": module.state_dict()}


def dense_by_fused_tables(weighted=False, sizes=None, wanted=None, shapes=SHAPES, **options):
    """On a CPU, FBGEMM's dense tables ignore variable batches, and always pool. Its fused ones do not."""
    dense = filled(DenseTableBatchedEmbeddingBagsCodegen(shapes, FEATURES, use_cpu=True, **options))
    module, gradient = fused(shapes, learning_rate=1.0, **options), torch.zeros_like(dense.weights)

    def undo_step(*_):
        gradient.add_(dense.weights.data - module.weights_host.data)
        module.weights_host.data.copy_(dense.weights)

    module.register_forward_pre_hook(undo_step)
    steps = train(module, weighted, sizes, wanted)
    undo_step()
    return {"steps": steps, "gradient": gradient, "state": dense.state_dict()}


IGNORED_BY_DENSE = {name: LOOKUPS[name] for name in ("sequence", "variable", "variable_weighted")}
workflow(dense_tables, cases={name: case for name, case in LOOKUPS.items() if name not in IGNORED_BY_DENSE})
workflow(dense_tables, cases=IGNORED_BY_DENSE, reference=dense_by_fused_tables)


@workflow(
    cases={
        "f16_tables": {"weights_precision": SparseType.FP16, "stochastic_rounding": False},
        "f16_output": {"output_dtype": SparseType.FP16},
    },
    tolerance=2e-2,
)
def short_floats(**options):
    module = fused(**options)
    return {"steps": train(module), **contents(module)}


@workflow
def changed_settings():
    module = fused(**ROWWISE)
    module.set_learning_rate(0.25)
    train(module)
    module.update_hyper_parameters({"lr": 0.5, "eps": 0.3})
    train(module)
    return {"rate": module.get_learning_rate(), "named": module.get_optimizer_state(), **contents(module)}


@workflow
def counted_bad_ids():
    module = fused(bounds_check_mode=BoundsCheckMode.WARNING)
    with warnings.catch_warnings(action="ignore"):
        module(torch.tensor([11, 3, -5, 0, 7, 6]), torch.tensor([0, 2, 4, 6]))
    return {"count": module.bounds_check_warning}


@workflow(cases={"sgd": {}, "rowwise": ROWWISE})
def tables_state_dict(**options):
    """Each library goes on from the other's state_dict."""
    module, resumed = fused(**options), fused(**options)
    train(module)
    folder = swap_files(lambda folder: torch.save(module.state_dict(), folder / "state.pt"))
    resumed.load_state_dict(torch.load(folder / "state.pt"))
    train(resumed)
    return dict(resumed.state_dict())


def features():
    indices, offsets = draw()
    return KeyedJaggedTensor(["a", "b", "c"], indices, lengths=offsets.diff())


@workflow
def fused_collection():
    tables = [
        EmbeddingBagConfig(11, 8, "first", feature_names=["a", "b"]),
        EmbeddingBagConfig(7, 8, "second", feature_names=["c"], pooling=PoolingType.MEAN),
    ]
    module = FusedEmbeddingBagCollection(tables, RowWiseAdagrad, {"lr": 0.1, "eps": 0.01})
    torch.manual_seed(1)
    module.load_state_dict({key: torch.rand(table.shape) for key, table in module.state_dict().items()})
    optimizer, outputs = module.fused_optimizer(), []
    for rate in 0.1, 0.05, 0.2:
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        values = module(features()).values()
        values.square().sum().backward()
        optimizer.step()
        outputs.append(values.detach())
    return {"outputs": outputs, "tables": dict(module.state_dict()), "state": optimizer.state_dict()["state"]}


# ---- Beside plain PyTorch, where FBGEMM refuses a CPU or is wrong on one ----


class PlainTables:
    """The formulas of FBGEMM's GPU kernels, on the rows that a batch names."""

    def __init__(self, optimizer=EmbOptimType.EXACT_SGD, pooling_mode=PoolingMode.SUM, **options):
        self.kind, self.is_mean, self.step = optimizer.name, pooling_mode == PoolingMode.MEAN, 0
        defaults = {"eps": 1e-8, "beta1": 0.9, "beta2": 0.999, "momentum": 0.9, "eta": 0.001}
        vars(self).update({**defaults, "weight_decay": 0.0, "weight_decay_mode": None, **options})
        self.tables = [torch.zeros(shape) for shape in SHAPES]
        self.states = [self.new_state(*shape) for shape in SHAPES]

    def new_state(self, rows, dim):
        first = torch.zeros(rows) if self.kind == "EXACT_ROWWISE_ADAGRAD" else torch.zeros(rows, dim)
        if "ADAM" in self.kind or "LAMB" in self.kind:
            return [first, torch.zeros(rows) if "PARTIAL" in self.kind else torch.zeros(rows, dim)]
        return [first]

    def split_embedding_weights(self):
        return self.tables

    def split_optimizer_states(self):
        return [] if self.kind == "EXACT_SGD" else self.states

    def __call__(self, indices, offsets, weights, *_):
        leaves = [table.clone().requires_grad_() for table in self.tables]
        named, bags = [set() for _ in SHAPES], []
        for number, (start, end) in enumerate(pairwise(offsets)):
            t = FEATURES[number // BATCH]
            named[t].update(indices[start:end].tolist())
            rows = leaves[t][indices[start:end]] * (1 if weights is None else weights[start:end, None])
            bags.append(rows.sum(0) / (max(end - start, 1) if self.is_mean else 1))
        self.step += 1
        for t, leaf in enumerate(leaves):
            leaf.register_hook(lambda gradient, t=t: self.update_rows(t, named[t], gradient))
        return torch.cat([torch.stack(bags[f * BATCH :][:BATCH]) for f in range(len(FEATURES))], 1)

    def update_rows(self, t, rows, gradient):
        for row in rows:
            self.tables[t][row] -= self.change(
                self.tables[t][row], gradient[row], *(s[row] for s in self.states[t])
            )

    def change(self, w, g, first, second=None):
        rate, decay = 0.1, self.weight_decay
        if self.kind == "EXACT_SGD":
            return rate * g
        if self.kind == "EXACT_ROWWISE_ADAGRAD":
            is_l2 = self.weight_decay_mode == WeightDecayMode.L2
            g = g + decay * w if is_l2 else g
            first += g.square().mean()
            return rate * g / (first.sqrt() + self.eps) + (0 if is_l2 else rate * decay * w)
        if self.kind == "LARS_SGD":
            local_rate = rate * self.eta * w.norm() / (g.norm() + decay * w.norm())
            return first.mul_(self.momentum).add_(local_rate * (g + decay * w))
        first.lerp_(g, 1 - self.beta1)
        second.lerp_(g.square().mean() if "PARTIAL" in self.kind else g.square(), 1 - self.beta2)
        spread = (second / (1 - self.beta2**self.step)).sqrt() + self.eps
        u = first / (1 - self.beta1**self.step) / spread + decay * w
        return rate * u * (w.norm() / u.norm() if "LAMB" in self.kind else 1)


def on_plain_tables(weighted=False, **options):
    module = filled(PlainTables(**options))
    return {"steps": train(module, weighted), **contents(module)}


TUNED = {"eps": 0.01, "beta1": 0.7, "beta2": 0.95, "momentum": 0.6, "eta": 0.3, "weight_decay": 0.2}
GPU_ONLY = "ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB", "LARS_SGD"


@workflow(
    cases={
        **{name.lower(): {"optimizer": EmbOptimType[name]} for name in GPU_ONLY},
        **{f"tuned_{name.lower()}": {"optimizer": EmbOptimType[name], **TUNED} for name in GPU_ONLY},
        "rowwise_l2": {**ROWWISE, "weight_decay": 0.2, "weight_decay_mode": WeightDecayMode.L2},
        "rowwise_decoupled": {**ROWWISE, "weight_decay": 0.2, "weight_decay_mode": WeightDecayMode.DECOUPLE},
        "weighted_mean": {"weighted": True, "pooling_mode": PoolingMode.MEAN},
    },
    reference=on_plain_tables,
)
def fused_formulas(weighted=False, **options):
    module = fused(**options)
    return {"steps": train(module, weighted), **contents(module)}


@workflow
def copied_tables():
    module = fused(**ROWWISE)
    train(module)
    twin = copy.deepcopy(module)
    train(twin)
    return {"original": contents(module), "copy": contents(twin)}


# ---- Errors on two ranks, where FBGEMM has none ----


@workflow(ranks=2, reference=lambda: {"refused": True})
def replicas_of_fused_tables():
    with pytest.raises(ValueError, match="would drift apart"):
        DistributedDataParallel(fused())(*draw())
    return {"refused": True}


class Ranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        table = EmbeddingBagConfig(11, 8, "only", feature_names=["a", "b", "c"])
        self.bags = EmbeddingBagCollection([table], device=torch.device("meta"))
        apply_optimizer_in_backward(torch.optim.SGD, self.bags.parameters(), {"lr": 0.1})
        self.bottom = torch.nn.Linear(1, 1)  # its gradient is reduced after the tables have stepped

    def forward(self, batch):
        return self.bottom(torch.ones(1)).sum() + self.bags(batch).values().sum()


def sharded_steps(factors=(1.0, 1.0)):
    model = Ranker()
    plan = construct_module_sharding_plan(model.bags, {"only": table_wise(rank=0)}, device_type="cpu")
    model = DistributedModelParallel(model, device=torch.device("cpu"), plan=ShardingPlan({"bags": plan}))
    shards = model.state_dict()["bags.embedding_bags.only.weight"].local_shards()
    for shard in shards:
        shard.tensor.detach().fill_(1)
    torch.manual_seed(dist.get_rank())
    batch = features()
    for factor in factors:
        model.zero_grad()
        is_refused = factor != 1 and dist.get_rank() == 0
        with pytest.raises(IndexError, match="finite") if is_refused else contextlib.nullcontext():
            (model(batch) * factor).backward()
    return {"table": [shard.tensor.detach() for shard in shards], "dense": model.module.bottom.bias.grad}


@workflow(ranks=2, reference=sharded_steps)
def training_goes_on_after_a_nan():
    return sharded_steps((1.0, torch.nan, 1.0))
