"""A whole training step of TorchRec's DLRM, and of its tables alone, on kern and on fbgemm_gpu."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import two_libraries
from kit.cases import Shape
from kit.traffic import draw_batch
from measure import Case, Setup
from recommenders import EPSILON, RATE, TOLERANCE, recommender
from torch import Tensor

DIM, DENSE_FEATURES = 64, 13


@dataclass(frozen=True)
class Model:
    tables: Shape
    bottom: tuple[int, ...] = (512, 256)  # the hidden layers
    top: tuple[int, ...] = (512, 256)


def tables(batch: int, length: int, count: int = 26) -> Shape:
    return recommender(count, batch, dims=(DIM,), lengths=(length,))


def replicable(shape: Shape) -> Shape:
    """Tables that are small enough for a dense gradient."""
    return replace(shape, rows=tuple(max(rows // 256, 16) for rows in shape.rows))


@dataclass(frozen=True)
class Lookup:
    """`options` names members of FBGEMM's enums, by the constructor's arguments."""

    tables: Shape
    options: tuple[tuple[str, str], ...] = ()
    is_dense: bool = False
    is_weighted: bool = False


# The interaction's cost grows with the square of the tables, so embeddings dominate only with fewer.
MODELS = {
    "T=26,B=512,L=1": Model(tables(512, 1)),
    "T=26,B=512,L=20": Model(tables(512, 20)),
    "T=26,B=512,L=20,small_mlp": Model(tables(512, 20), bottom=(64,), top=(64,)),
    "T=26,B=512,L=80,small_mlp": Model(tables(512, 80), bottom=(64,), top=(64,)),
    "T=8,B=512,L=80,small_mlp": Model(tables(512, 80, count=8), bottom=(64,), top=(64,)),
    "T=26,B=1,L=1": Model(tables(1, 1)),
    "T=26,B=1,L=20,small_mlp": Model(tables(1, 20), bottom=(64,), top=(64,)),
}
LOOKUPS = {
    "L=1": Lookup(tables(512, 1)),
    "L=20": Lookup(tables(512, 20)),
    "L=80": Lookup(tables(512, 80)),
    "B=1": Lookup(tables(1, 1)),
    "sgd": Lookup(tables(512, 20, count=8), (("optimizer", "EXACT_SGD"),)),
    "adagrad": Lookup(tables(512, 20, count=8), (("optimizer", "EXACT_ADAGRAD"),)),
    "f16": Lookup(tables(512, 20, count=8), (("weights_precision", "FP16"),)),
    "sequence": Lookup(tables(512, 20, count=8), (("pooling_mode", "NONE"),)),
    "weighted": Lookup(tables(512, 20, count=8), is_weighted=True),
    "dense": Lookup(replicable(tables(512, 20)), is_dense=True),
    "dense,L=1": Lookup(replicable(tables(512, 1)), is_dense=True),
    "dense,B=1": Lookup(replicable(tables(1, 1)), is_dense=True),
}


def library(name: str) -> Any:
    return importlib.import_module(name)


class Training:
    """TorchRec shards the model on one rank. Row-wise Adagrad trains the tables, and SGD the rest."""

    def __init__(self, model: Model, device: torch.device) -> None:
        torchrec, dlrm = library("torchrec"), library("torchrec.models.dlrm")
        self.shape, self.device = model.tables, device
        self.keys = [f"f{t}" for t in range(len(self.shape.rows))]
        configs = [
            torchrec.EmbeddingBagConfig(
                name=f"t{key}", num_embeddings=rows, embedding_dim=dim, feature_names=[key]
            )
            for key, rows, dim in zip(self.keys, self.shape.rows, self.shape.dims, strict=True)
        ]
        bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
        library("torch.distributed.optim")._apply_optimizer_in_backward(
            library("torchrec.optim").RowWiseAdagrad, bags.parameters(), {"lr": RATE, "eps": EPSILON}
        )
        layers = [*model.bottom, self.shape.dims[0]], [*model.top, 1]
        plain = dlrm.DLRMTrain(dlrm.DLRM(bags, DENSE_FEATURES, *layers, dense_device=device))
        self.model = self.sharded(plain, [config.name for config in configs])
        is_dense = library("torchrec.optim.optimizers").in_backward_optimizer_filter
        keyed = library("torchrec.optim.keyed")
        dense = keyed.KeyedOptimizerWrapper(
            dict(is_dense(self.model.named_parameters())), partial(torch.optim.SGD, lr=RATE)
        )
        self.optimizer = keyed.CombinedOptimizer([self.model.fused_optimizer, dense])

    def sharded(self, model: torch.nn.Module, names: list[str]) -> Any:
        planning = library("torchrec.distributed.planner")
        fused = planning.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
        planner = planning.EmbeddingShardingPlanner(
            planning.Topology(1, self.device.type), constraints=dict.fromkeys(names, fused)
        )
        sharders = [library("torchrec.distributed.embeddingbag").EmbeddingBagCollectionSharder()]
        return library("torchrec.distributed").DistributedModelParallel(
            model, device=self.device, plan=planner.plan(model, sharders), sharders=sharders
        )

    def results(self) -> dict[str, Tensor]:
        """The same batch before and after a step."""
        self.prepare()
        return {"prediction": self.run(), "prediction after a step": self.run()}

    def prepare(self) -> None:
        bags, size = draw_batch(self.shape, "log_uniform", self.device), self.shape.batch
        self.batch = library("torchrec.datasets.utils").Batch(
            dense_features=torch.rand(size, DENSE_FEATURES, device=self.device),
            sparse_features=library("torchrec").KeyedJaggedTensor(
                self.keys, bags.indices, lengths=bags.offsets.diff().int()
            ),
            labels=torch.randint(2, (size,), device=self.device),
        )

    def run(self) -> Tensor:
        self.optimizer.zero_grad(set_to_none=True)
        loss, (_, logits, _) = self.model(self.batch)
        loss.backward()
        self.optimizer.step()
        assert isinstance(logits, Tensor)
        return logits


class TablesAlone:
    """The forward and the backward of one of FBGEMM's two classes, without TorchRec."""

    def __init__(self, lookup: Lookup, device: torch.device) -> None:
        self.lookup, self.device = lookup, device
        tbe = library("fbgemm_gpu.split_table_batched_embeddings_ops_training")
        shapes, is_cpu = list(zip(lookup.tables.rows, lookup.tables.dims, strict=True)), device.type == "cpu"
        if lookup.is_dense:
            self.module = tbe.DenseTableBatchedEmbeddingBagsCodegen(shapes, use_cpu=is_cpu)
        else:
            enums = {
                "optimizer": tbe.OptimType,
                "weights_precision": tbe.SparseType,
                "pooling_mode": tbe.PoolingMode,
            }
            names = {"optimizer": "EXACT_ROWWISE_ADAGRAD", **dict(lookup.options)}
            place = (
                tbe.EmbeddingLocation["HOST" if is_cpu else "DEVICE"],
                tbe.ComputeDevice[device.type.upper()],
            )
            self.module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
                [(*shape, *place) for shape in shapes],
                learning_rate=RATE,
                eps=EPSILON,
                **{argument: enums[argument][name] for argument, name in names.items()},
            )
        torch.manual_seed(1)
        self.module.init_embedding_weights_uniform(-1, 1)
        # Eighths add up exactly in any order.
        self.gradients = (
            torch.randint(-8, 9, (2 * lookup.tables.batch * sum(lookup.tables.lengths) * DIM,), device=device)
            / 8
        )

    def results(self) -> dict[str, Tensor]:
        self.prepare()
        found = {"output": self.run(), "output after a step": self.run()}
        return found | ({"gradient": self.module.weights.grad} if self.lookup.is_dense else {})

    def prepare(self) -> None:
        self.batch = draw_batch(self.lookup.tables, "log_uniform", self.device)
        self.weights = None
        if self.lookup.is_weighted:
            self.weights = torch.rand(len(self.batch.indices), device=self.device, requires_grad=True)
        self.module.zero_grad()

    def run(self) -> Tensor:
        output = self.module(self.batch.indices, self.batch.offsets, self.weights)
        output.backward(self.gradients[: output.numel()].view_as(output))
        assert isinstance(output, Tensor)
        return output


def cases(setup: Setup) -> Iterator[Case]:
    def case(family: str, name: str, job: Any, size: Model | Lookup, tolerance: float) -> Case:
        sized = replace(size, tables=size.tables.shrunk()) if setup.smoke else size
        make = partial(two_libraries.contenders, partial(job, sized, setup.device), setup, tolerance)
        return Case({family: [0]}, name, "TorchRec on kern", make)

    if not two_libraries.has_torchrec():
        return
    for name, model in MODELS.items():
        yield case("py_torchrec_step", name, Training, model, TOLERANCE)
    for name, lookup in LOOKUPS.items():
        # The libraries round f16 tables with different noise.
        yield case("py_torchrec_tables", name, TablesAlone, lookup, 1e-2 if name == "f16" else TOLERANCE)
