"""Serving TorchRec's DLRM with 8-bit tables, on kern and on fbgemm_gpu."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
import two_libraries
from kit.traffic import draw_batch
from measure import Case, Setup
from torch import Tensor, nn
from torchrec_training import DENSE_FEATURES, DIM, Model, library, tables

from kern.torch import convert

# How the model is served. Only kern can convert the dense layers, so fbgemm_gpu's always stay in float.
Form = Literal["plain", "converted", "sharded", "scripted"]
TOLERANCES: dict[Form, float] = {"plain": 1e-4, "converted": 0.05, "sharded": 1e-4, "scripted": 1e-4}

MODELS = {f"B={batch},L={length}": Model(tables(batch, length)) for batch in (256, 1) for length in (1, 20)}


def keys_of(rows: tuple[int, ...]) -> list[str]:
    return [f"f{t}" for t in range(len(rows))]


def draw_rows(table: Tensor) -> None:
    """Repeats a block, since drawing a gigabyte would take longer than timing it."""
    block = torch.randn(4096, DIM, device=table.device) / DIM**0.5
    for part in table.data.split(len(block)):  # type: ignore[no-untyped-call]
        part.copy_(block[: len(part)])


@functools.cache
def quantized_tables(rows: tuple[int, ...], device: torch.device) -> nn.Module:
    """All the cases share them."""
    torchrec = library("torchrec")
    config = partial(torchrec.EmbeddingBagConfig, embedding_dim=DIM, init_fn=draw_rows)
    configs = [
        config(name=f"t{key}", num_embeddings=count, feature_names=[key])
        for key, count in zip(keys_of(rows), rows, strict=True)
    ]
    parent = nn.Sequential(torchrec.EmbeddingBagCollection(configs, device=device))
    library("torchrec.inference.modules").quantize_inference_model(parent)
    return parent[0]


class Serving:
    def __init__(self, model: Model, form: Form, device: torch.device) -> None:
        self.shape, self.device = model.tables, device
        bags, layers = quantized_tables(self.shape.rows, device), ([*model.bottom, DIM], [*model.top, 1])
        torch.manual_seed(1)
        dlrm = library("torchrec.models.dlrm").DLRM(bags, DENSE_FEATURES, *layers, dense_device=device)
        self.model: Any = dlrm.to(device).eval()
        if form == "converted" and library("fbgemm_gpu").__spec__.origin == "kern.fbgemm":
            convert(self.model, inplace=True)
        if form in ("sharded", "scripted"):
            self.shard()
        if form == "scripted":
            self.results()  # TorchRec finishes building a sharded model in its first call
            leaves = ["IntNBitTableBatchedEmbeddingBagsCodegen"]
            self.model = torch.jit.script(
                library("torchrec.fx").symbolic_trace(self.model, leaf_modules=leaves)
            )

    def shard(self) -> None:
        inference, kind = library("torchrec.inference.modules"), self.device.type
        library("torchrec.distributed.global_settings").set_propogate_device(True)
        weights = inference.get_table_to_weights_from_tbe(self.model)
        self.model, _ = inference.shard_quant_model(self.model, compute_device=kind, sharding_device=kind)
        inference.assign_weights_to_tbe(self.model, weights)

    def results(self) -> dict[str, Tensor]:
        self.prepare()
        return {"prediction": self.run()}

    def prepare(self) -> None:
        bags = draw_batch(self.shape, "log_uniform", self.device)
        self.dense = torch.rand(self.shape.batch, DENSE_FEATURES, device=self.device)
        self.sparse = library("torchrec").KeyedJaggedTensor(
            keys_of(self.shape.rows), bags.indices, lengths=bags.offsets.diff().int()
        )

    def run(self) -> Tensor:
        with torch.inference_mode():
            logits: Tensor = self.model(self.dense, self.sparse)
        return logits


def cases(setup: Setup) -> Iterator[Case]:
    for form, tolerance in TOLERANCES.items() if two_libraries.has_torchrec() else ():
        for name, model in MODELS.items():
            sized = replace(model, tables=model.tables.shrunk()) if setup.smoke else model
            job = partial(Serving, sized, form, setup.device)
            make = partial(two_libraries.contenders, job, setup, tolerance)
            yield Case({f"py_torchrec_serve_{form}": [0]}, name, "TorchRec's DLRM", make)
