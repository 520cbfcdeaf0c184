"""A whole training step of TorchRec's DLRM, on kern and on fbgemm_gpu."""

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

TABLES, DIM, DENSE_FEATURES = 26, 64, 13


@dataclass(frozen=True)
class Model:
    tables: Shape
    bottom: tuple[int, ...] = (512, 256)  # the hidden layers
    top: tuple[int, ...] = (512, 256)


def tables(batch: int, length: int) -> Shape:
    return recommender(TABLES, batch, dims=(DIM,), lengths=(length,))


MODELS = {
    "B=512,L=1": Model(tables(512, 1)),
    "B=512,L=20": Model(tables(512, 20)),
    "B=512,L=80,small_mlp": Model(tables(512, 80), bottom=(64,), top=(64,)),
    "B=1,L=1": Model(tables(1, 1)),
    "B=1,L=20,small_mlp": Model(tables(1, 20), bottom=(64,), top=(64,)),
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
        torch.distributed.optim._apply_optimizer_in_backward(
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


def cases(setup: Setup) -> Iterator[Case]:
    for name, model in MODELS.items() if two_libraries.has_torchrec() else ():
        sized = replace(model, tables=model.tables.shrunk()) if setup.smoke else model
        make = partial(two_libraries.contenders, partial(Training, sized, setup.device), setup, TOLERANCE)
        yield Case({"py_torchrec_step": [0]}, name, "TorchRec's DLRM", make)
