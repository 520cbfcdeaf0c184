"""Sharded training on two ranks. Each workflow gives its outputs, the weights and the optimizer's state."""

from functools import partial

import torch
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import WeightDecayMode
from harness import running, workflow
from plain_training import train_unsharded
from sharded_training import set_weights, shard, train_sharded
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import CommType, QCommsConfig, get_qcomm_codecs_registry
from torchrec.distributed.types import ShardingType
from training_jobs import RANKS, RATE


def compare(name, cases, reference=None, train=train_sharded, **options):
    def run(**settings):
        return train(**settings)

    run.__name__ = name
    workflow(run, cases=cases, ranks=RANKS, reference=reference, control={"rate": 2 * RATE}, **options)


def for_each(shardings, **settings):
    return {sharding: {"sharding": sharding, **settings} for sharding in shardings}


ALL_TYPES = [each.value for each in ShardingType]
FUSED_TYPES = "table_wise", "row_wise", "column_wise"  # the others are these, arranged by host
assert len(ALL_TYPES) == 7

compare("sharded_sum", for_each([*ALL_TYPES, "mixed_with_columns"]))
compare("sharded_dense_kernel", for_each(["table_wise"], kernel="dense"))
compare("sharded_mean", for_each([*FUSED_TYPES, "data_parallel"], pooling="mean"))
compare("sharded_sample_weights", for_each([*FUSED_TYPES, "data_parallel", "grid_shard"], weighted=True))
compare("sharded_sequence", for_each(FUSED_TYPES, pooling="sequence"))

# On a CPU, FBGEMM's dense tables pool even if they should not, and overlook the features' batch sizes.
DENSE = {"sharding": "data_parallel", "optimizer": EmbOptimType.EXACT_SGD}
compare("sharded_sequence", {"data_parallel": DENSE | {"pooling": "sequence"}}, train_unsharded)

# ---- Variable batches ----

# gloo gathers only tensors of one size, so tables that are cut by rows need ranks with equal batches.
UNEVEN_COUNTS, EVEN_COUNTS = ((1, 2, 6, 4), (5, 1, 3, 4)), ((3, 1, 6, 2),) * 2

compare("sharded_uneven_ranks", for_each(["without_row_wise"], batches=(7, 2)))
compare("sharded_uneven_ranks_sequence", for_each(["mixed"], batches=(2, 7), pooling="sequence"))
compare("sharded_variable_batches", for_each(["table_wise", "column_wise"], bag_counts=UNEVEN_COUNTS))
compare("sharded_variable_batches", for_each(["row_wise", "table_row_wise"], bag_counts=EVEN_COUNTS))
compare("sharded_variable_batches", {"data_parallel": DENSE | {"bag_counts": UNEVEN_COUNTS}}, train_unsharded)
compare("sharded_variable_batches_weighted", for_each(["mixed"], bag_counts=EVEN_COUNTS, weighted=True))
compare("sharded_variable_batches_mean", for_each(["table_wise"], bag_counts=UNEVEN_COUNTS, pooling="mean"))

# ---- What FBGEMM gets wrong or lacks ----

# On a CPU, FBGEMM's backward of a weighted mean leaves out the division by the bag's length.
compare("sharded_weighted_mean", for_each(["table_wise"], weighted=True, pooling="mean"), train_unsharded)

# TorchRec's own divisor is wrong for each of these means over tables that are cut by rows.
MEAN = {"pooling": "mean", "optimizer": EmbOptimType.EXACT_SGD}
WRONG_MEANS = {
    "variable_batches": MEAN | {"sharding": "row_wise", "bag_counts": ((3,) * 4,) * 2, "reverses_keys": True},
    "variable_batches_mixed": MEAN | {"sharding": "mixed", "bag_counts": EVEN_COUNTS},
    "beside_whole_tables": MEAN | {"sharding": "mixed", "summed": ("films",)},
    "grid_shard": MEAN | {"sharding": "grid_shard", "summed": ("tags",)},
    "weighted": MEAN | {"sharding": "table_row_wise", "weighted": True},
}
compare("sharded_cut_mean", WRONG_MEANS, train_unsharded)


@workflow(cases=WRONG_MEANS, ranks=RANKS)
def only_kern_corrects_the_mean(**settings):
    """If this fails, TorchRec has mended a fault, and kern's correction may no longer be needed."""
    ours, right = (train(**settings)["outputs"][0] for train in (train_sharded, train_unsharded))
    is_right = all(torch.allclose(ours[feature], right[feature], atol=1e-5) for feature in right)
    assert is_right == (running.library == "kern")
    return True


@workflow(ranks=RANKS)
def mean_and_sum_of_one_feature():
    """TorchRec's unsharded collection, which has no code of FBGEMM's tables, is the reference."""
    poolings = {"users": "MEAN", "films": "SUM", "tags": "MEAN"}
    tables = [
        torchrec.EmbeddingBagConfig(5, 4, table, feature_names=["id"], pooling=torchrec.PoolingType[kind])
        for table, kind in poolings.items()
    ]
    model = torchrec.EmbeddingBagCollection(tables)
    weights = {table: model.embedding_bags[table].weight.detach() for table in poolings}
    batch = torchrec.KeyedJaggedTensor(["id"], torch.arange(5), lengths=torch.tensor([3, 0, 2]))
    if running.library == "kern":
        model = shard(model, EmbeddingBagCollectionSharder(), "mixed")
        set_weights(model, weights)
    return {name: output.detach() for name, output in model(batch).to_dict().items()}


# On a CPU, FBGEMM lacks the operator that finds unique indices, so it trains without deduplication.
compare(
    "sharded_deduplication",
    for_each(
        FUSED_TYPES,
        pooling="sequence",
        sharder_options={"use_index_dedup": True},
    ),
    lambda sharder_options, **settings: train_sharded(**settings),
)

# ---- Optimizers ----


def optimizer(name, **options):
    return {"optimizer": EmbOptimType[name], "options": options}


ON_FBGEMMS_CPU = {
    "sgd": optimizer("EXACT_SGD", weight_decay=0.1),  # which SGD and Adagrad never apply
    "adagrad": optimizer("EXACT_ADAGRAD", weight_decay=0.1),
    "rowwise_adagrad": optimizer("EXACT_ROWWISE_ADAGRAD", weight_decay=0.1),  # nor this, without a mode
}
MOMENTS = {"beta1": 0.8, "beta2": 0.95, "weight_decay": 0.1}

compare(
    "sharded_optimizer",
    ON_FBGEMMS_CPU | {"clipped": optimizer("EXACT_SGD", gradient_clipping=True, max_gradient=0.1)},
)

# FBGEMM refuses most of these on a CPU, and there drops row-wise Adagrad's decay on unshared tables.
# The first three tie the reference to FBGEMM's results.
compare(
    "sharded_optimizer_formula",
    ON_FBGEMMS_CPU
    | {
        "rowwise_adagrad_l2": optimizer(
            "EXACT_ROWWISE_ADAGRAD", weight_decay=0.1, weight_decay_mode=WeightDecayMode.L2
        ),
        "rowwise_adagrad_decoupled": optimizer(
            "EXACT_ROWWISE_ADAGRAD", weight_decay=0.1, weight_decay_mode=WeightDecayMode.DECOUPLE
        ),
        "adam": optimizer("ADAM", **MOMENTS),
        "adam_by_default": optimizer("ADAM"),
        "partial_rowwise_adam": optimizer("PARTIAL_ROWWISE_ADAM", **MOMENTS),
        "lamb": optimizer("LAMB", **MOMENTS),
        "partial_rowwise_lamb": optimizer("PARTIAL_ROWWISE_LAMB", **MOMENTS),
        "lars": optimizer("LARS_SGD", momentum=0.7, eta=0.5, weight_decay=0.1),
    },
    train_unsharded,
)

# ---- Quantized communication ----


class AsOneRow:
    """On a CPU, FBGEMM converts only matrices to and from FP8, and TorchRec hands it vectors."""

    def __init__(self, codec):
        self.codec = codec

    def encode(self, tensor, context=None):
        return self.codec.encode(tensor.view(1, -1), context).view(tensor.shape)

    def decode(self, tensor, context=None):
        return self.codec.decode(tensor.view(1, -1), context).view(tensor.shape)

    def __getattr__(self, name):
        return getattr(self.codec, name)


def train_quantized(precision, sharding="table_wise", loss_scale=None, as_one_row=False, **settings):
    config = QCommsConfig(CommType[precision], CommType[precision], backward_loss_scale=loss_scale)
    registry = get_qcomm_codecs_registry(config, device=torch.device("cpu"))
    if as_one_row:
        for codecs in registry.values():
            codecs.forward, codecs.backward = AsOneRow(codecs.forward), AsOneRow(codecs.backward)
    return train_sharded(
        sharding=sharding,
        optimizer=EmbOptimType.EXACT_SGD,
        exact=True,
        batches=(8, 8),  # which makes whole groups of 32 values
        sharder_options={"qcomm_codecs_registry": registry},
        **settings,
    )


def compare_quantized(cases, **options):
    compare("sharded_communication", cases, train=train_quantized, **options)


compare_quantized(
    {
        "fp16": {"precision": "FP16"},
        "fp16_row_wise": {"precision": "FP16", "sharding": "row_wise", "loss_scale": 128.0},
        "fp16_sequence": {"precision": "FP16", "sharding": "mixed", "pooling": "sequence"},
        "mx4": {"precision": "MX4"},
    }
)
compare_quantized({"int8": {"precision": "INT8"}}, x86_only=True)
compare_quantized({"fp8": {"precision": "FP8"}}, reference=partial(train_quantized, as_one_row=True))
