"""Small models and batches for the tests of inference."""

import contextlib
import copy

import torch
import torchrec
from torch import nn
from torchrec.distributed.global_settings import set_propogate_device
from torchrec.distributed.sharding_plan import construct_module_sharding_plan
from torchrec.distributed.types import ShardingPlan
from torchrec.inference.modules import (
    get_table_to_weights_from_tbe,
    quantize_inference_model,
    shard_quant_model,
)
from torchrec.models.dlrm import DLRM
from torchrec.quant.embedding_modules import quant_prep_enable_quant_state_dict_split_scale_bias_for_types

ROWS, DIM, BATCH = 40, 32, 5
FEATURES = {"a": ["a1", "a2"], "b": ["b1"], "c": ["c1"], "d": ["d1"], "e": ["e1"]}
TYPES = {"a": torch.int8, "b": torch.quint4x2, "c": torch.quint2x4, "d": torch.float16, "e": torch.float32}
COLLECTIONS = [torchrec.EmbeddingBagCollection, torchrec.EmbeddingCollection]


class Holder(nn.Module):
    """TorchRec swaps only modules that have a parent."""

    def __init__(self, sparse):
        super().__init__()
        self.sparse = sparse

    def forward(self, features: torchrec.KeyedJaggedTensor):
        return self.sparse(features)


def configs(kind, tables):
    return [
        kind(name=name, num_embeddings=ROWS, embedding_dim=DIM, feature_names=FEATURES[name])
        for name in tables
    ]


def bag_collection(tables="abcde", means="b", **options):
    bags = configs(torchrec.EmbeddingBagConfig, tables)
    for config in bags:
        config.pooling = torchrec.PoolingType.MEAN if config.name in means else torchrec.PoolingType.SUM
    return torchrec.EmbeddingBagCollection(bags, **options)


def sequence_collection(tables="abcde"):
    return torchrec.EmbeddingCollection(configs(torchrec.EmbeddingConfig, tables))


def dlrm():
    return DLRM(bag_collection(), 3, [16, DIM], [16, 1]).eval()


def batch(tables="abcde", weighted=False, ids=ROWS, size=BATCH):
    """Its keys are in another order than the tables'."""
    keys = [key for name in tables for key in FEATURES[name]][::-1]
    lengths = torch.randint(4, (len(keys) * size,), dtype=torch.int32)
    values = torch.randint(ids, (int(lengths.sum()),))
    weights = torch.rand(len(values)) if weighted else None
    return torchrec.KeyedJaggedTensor(keys, values, weights, lengths)


def quantized(model, split=False, types=TYPES, **options):
    """With `split`, the state has the scales and biases apart, as that of a sharded model does."""
    if split:
        quant_prep_enable_quant_state_dict_split_scale_bias_for_types(model, COLLECTIONS)
    return quantize_inference_model(model, per_table_weight_dtype=types, **options)


@contextlib.contextmanager
def sharding_on_the_cpu():
    """Without this setting, until a model's first call, TorchRec puts shards and their inputs on CUDA."""
    set_propogate_device(True)
    try:
        yield
    finally:
        set_propogate_device(False)


def zeroed(model):
    """A copy of a quantized model whose tables are zeros, so that its shards are right only after a load."""
    result = copy.deepcopy(model)
    for values, _ in get_table_to_weights_from_tbe(result).values():
        values.zero_()
    return result


def shard(model, path, sharder, shardings, planned_for="cpu"):
    """Puts the collection at `path` of a quantized model on two shards in this process."""
    plan = construct_module_sharding_plan(
        model.get_submodule(path), shardings, sharder, local_size=2, world_size=2, device_type=planned_for
    )
    return shard_quant_model(model, 2, "cpu", "cpu", [sharder], sharding_plan=ShardingPlan({path: plan}))[0]


def sharded(model, path, sharder, shardings, planned_for="cpu"):
    """A sharded copy of a quantized model, which has loaded that model's state."""
    result = shard(zeroed(model), path, sharder, shardings, planned_for)
    weights = {name: tensor for name, tensor in model.state_dict().items() if ".tbes." not in name}
    result.load_state_dict(weights, strict=False)
    return result


def plain(value):
    """TorchRec's results and states as tensors, in dicts and lists."""
    if isinstance(value, torchrec.KeyedTensor):
        return value.to_dict()
    if isinstance(value, torchrec.JaggedTensor | torchrec.KeyedJaggedTensor):
        return [value.values(), value.lengths().flatten()]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "local_shards"):
        return [plain(shard.tensor) for shard in value.local_shards()]
    return getattr(value, "elem", value).detach().clone()
