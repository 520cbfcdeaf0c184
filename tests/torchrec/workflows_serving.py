"""Inference: the module of quantized tables by itself, and TorchRec's quantized and sharded models on it."""

from unittest import mock

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
    EmbeddingLocation,
    IntNBitTableBatchedEmbeddingBagsCodegen,
    PoolingMode,
    rounded_row_size_in_bytes,
    unpadded_row_size_in_bytes,
)
from harness import swap_files, workflow
from served_models import (
    BATCH,
    ROWS,
    Holder,
    bag_collection,
    batch,
    dlrm,
    plain,
    quantized,
    sequence_collection,
    sharded,
    sharding_on_the_cpu,
    zeroed,
)
from torchrec.distributed import quant_embedding, quant_embeddingbag
from torchrec.distributed.fused_params import FUSED_PARAM_LENGTHS_TO_OFFSETS_LOOKUP
from torchrec.distributed.sharding_plan import column_wise, row_wise, table_wise
from torchrec.fx import symbolic_trace
from torchrec.inference.modules import (
    DEFAULT_FUSED_PARAMS,
    assign_weights_to_tbe,
    get_table_to_weights_from_tbe,
    quantize_embeddings,
    shard_quant_model,
)
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_embedding_modules import (
    ManagedCollisionEmbeddingBagCollection,
    ManagedCollisionEmbeddingCollection,
)
from torchrec.modules.mc_modules import (
    DistanceLFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)
from torchrec.quant import embedding_modules as quant

ROW_TYPES = [SparseType[name] for name in ("INT8", "INT4", "INT2", "FP8", "FP16", "FP32")]

# ---- The module by itself ----


def random_weights(kind, rows, dim):
    if kind in (SparseType.FP16, SparseType.FP32):
        return torch.randn(rows, dim).to(kind.as_dtype()).view(torch.uint8), None
    codes = torch.randint(256, (rows, dim * kind.bit_rate() // 8), dtype=torch.uint8)
    if kind == SparseType.FP8:
        return codes & 0xBF, None  # values under 2, so that sums round alike
    return codes, (torch.randn(rows, 2) / 64).half().view(torch.uint8)


def tables_of_every_type(dims=(24, 8, 16, 12, 20, 4), **options):
    specs = [
        (str(kind), ROWS, dim, kind, EmbeddingLocation.HOST)
        for kind, dim in zip(ROW_TYPES, dims, strict=True)
    ]
    weights = [random_weights(kind, rows, dim) for _, rows, dim, kind, _ in specs]
    options = {"output_dtype": SparseType.FP32, "device": "cpu", "weight_lists": weights} | options
    return IntNBitTableBatchedEmbeddingBagsCodegen(specs, **options)


def bags(features, dtype=torch.int64):
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), torch.randint(5, (features * BATCH,)).cumsum(0)])
    indices = torch.randint(ROWS, (int(offsets[-1]),), dtype=dtype)
    # -1 names no row. Only the first feature has it, since FBGEMM's FP8 tables then give zeros.
    indices[: offsets[BATCH] : 3] = -1
    return indices, offsets.to(dtype)


@workflow(
    cases={
        "sum": {},
        "aligned": {"row_alignment": 16},
        "packed_tables": {"cacheline_alignment": False, "row_alignment": 4},
        "mean": {"pooling_mode": PoolingMode.MEAN},
        "weighted": {"weighted": True, "feature_table_map": [5, 0, 1, 2, 0, 3, 4]},
        "weighted_mean": {"weighted": True, "pooling_mode": PoolingMode.MEAN},
        "sequence": {"pooling_mode": PoolingMode.NONE, "dims": [16] * 6},
    }
)
def inference_tables(weighted=False, **options):
    tables = tables_of_every_type(**options)
    indices, offsets = bags(len(tables.feature_table_map))
    return {
        "output": tables(indices, offsets, torch.rand(len(indices)) if weighted else None),
        "memory": [tables.weights_host, tables.weights_physical_offsets, tables.total_D],
        "views": [
            [[part.clone() for part in parts if part is not None] for parts in split]
            for split in map(tables.split_embedding_weights_with_scale_bias, (0, 1, 2))
        ],
        "state": dict(tables.state_dict()),
    }


@workflow(cases={name: {"output_dtype": SparseType[name]} for name in ("FP16", "BF16")}, tolerance=1e-2)
def inference_outputs(output_dtype):
    return tables_of_every_type(output_dtype=output_dtype)(*bags(6, torch.int32))


@workflow(cases={"array": {"as_array": True}, "hash_table": {"as_array": False}})
def pruned_inference_tables(as_array):
    remappings = [torch.randint(-1, ROWS, (ROWS + t,), dtype=torch.int32) for t in range(6)]
    remappings[ROW_TYPES.index(SparseType.FP8)].clamp_(min=0)
    tables = tables_of_every_type(index_remapping=remappings, use_array_for_index_remapping=as_array)
    indices, offsets = bags(6, torch.int32)
    return {
        "output": tables(indices.clamp(min=0), offsets),
        "state": dict(tables.state_dict()) if as_array else 0,
    }


@workflow
def inference_tables_from_meta():
    model = tables_of_every_type()
    tables = tables_of_every_type(device="meta", weight_lists=None)
    tables.reset_weights_placements_and_offsets(torch.device("cpu"), EmbeddingLocation.HOST.value)
    tables.recompute_module_buffers()
    tables.initialize_weights()
    tables.assign_embedding_weights(model.split_embedding_weights())
    new_rows = model.split_embedding_weights(False)[1][0][:2]
    tables.embedding_inplace_update([1], [[7, 3]], [new_rows])
    return [tables.weights_host, tables.D_offsets, tables.rows_per_table, tables.weights_tys]


@workflow
def row_sizes():
    return [
        [unpadded_row_size_in_bytes(dim, kind), *(rounded_row_size_in_bytes(dim, kind, n) for n in (1, 16))]
        for kind in ROW_TYPES
        for dim in (4, 12, 64)
    ]


# ---- TorchRec's modules ----


@workflow(
    cases={
        "pooled": {"make": bag_collection},
        "split": {"make": bag_collection, "split": True},
        "weighted": {"make": lambda: bag_collection(is_weighted=True), "weighted": True},
        "sequence": {"make": sequence_collection},
    },
    x86_only=True,
)
def quantized_collection(make, split=False, weighted=False):
    model = quantized(Holder(make()), split)
    return plain({"output": model(batch(weighted=weighted)), "state": model.state_dict()})


@workflow(cases={"whole": {"split": False}, "split": {"split": True}}, x86_only=True)
def quantized_state_from_the_other_library(split):
    model, other = (quantized(Holder(bag_collection("abc")), split) for _ in range(2))
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    theirs = swap_files(lambda folder: torch.save(state, folder / "state"))
    other.load_state_dict(torch.load(theirs / "state", weights_only=False))
    features = batch("abc")
    assert torch.equal(other(features).values(), model(features).values())
    return plain(other(features))


LEAVES = ["IntNBitTableBatchedEmbeddingBagsCodegen", "IntNBitTableBatchedEmbeddingBagsCodegenWithLength"]
SHARDINGS = {"table": table_wise(1), "row": row_wise(), "column": column_wise([1, 0])}


@workflow(
    cases={
        f"{name}-{sharding}": {"is_pooled": name == "pooled", "sharding": sharding}
        for name in ("pooled", "sequence")
        for sharding in SHARDINGS
    }
    | {
        "pooled-lengths": {
            "is_pooled": True,
            "sharding": "table",
            FUSED_PARAM_LENGTHS_TO_OFFSETS_LOOKUP: True,
        }
    },
    x86_only=True,
)
@sharding_on_the_cpu()
def sharded_quantized_collection(is_pooled, sharding, **fused):
    if is_pooled:
        collection = bag_collection("abc", means="")
        sharder = quant_embeddingbag.QuantEmbeddingBagCollectionSharder(DEFAULT_FUSED_PARAMS | fused)
    else:
        collection = sequence_collection("a")
        sharder = quant_embedding.QuantEmbeddingCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    whole, tables = quantized(Holder(collection), split=True), "abc" if is_pooled else "a"
    # TorchRec splits a sequence's columns only in a plan for GPUs, whose shards can still be built here.
    planned_for = "cuda" if sharding == "column" and not is_pooled else "cpu"
    model = sharded(whole, "sparse", sharder, dict.fromkeys(tables, SHARDINGS[sharding]), planned_for)
    features = batch(tables)
    output = plain(model(features))
    torch.testing.assert_close(output, plain(whole(features)))
    scripted = torch.jit.script(symbolic_trace(model, leaf_modules=LEAVES))
    torch.testing.assert_close(plain(scripted(features)), output)
    return {"output": output, "state": plain(model.state_dict())}


@workflow(x86_only=True)
@sharding_on_the_cpu()
def served_dlrm():
    """TorchRec's own recipe: plan and shard, hand the weights over, trace and script."""
    whole = quantized(dlrm(), types=None)
    model, _ = shard_quant_model(zeroed(whole), compute_device="cpu", sharding_device="cpu")
    assign_weights_to_tbe(model, get_table_to_weights_from_tbe(whole))
    inputs = torch.rand(BATCH, 3), batch()
    with torch.no_grad():
        output = model(*inputs)
        torch.testing.assert_close(output, whole(*inputs))
        return [output, torch.jit.script(symbolic_trace(model, leaf_modules=LEAVES))(*inputs)]


@workflow(x86_only=True)
@sharding_on_the_cpu()
@torch.no_grad()
def quantized_feature_processors():
    positions = PositionWeightedModuleCollection({"a1": 4, "a2": 4, "b1": 4})
    for weights in positions.parameters():
        weights.data.uniform_()
    positions.position_weights_dict = dict(positions.position_weights)
    collection = FeatureProcessedEmbeddingBagCollection(bag_collection("ab", "", is_weighted=True), positions)
    whole, features = quantized(Holder(Holder(collection)), split=True), batch("ab")
    sharder = quant_embeddingbag.QuantFeatureProcessedEmbeddingBagCollectionSharder(
        dict(DEFAULT_FUSED_PARAMS)
    )
    # TorchRec patches this class while it copies the processors, and a PyTorch without CUDA lacks it.
    with mock.patch.object(torch._C._distributed_c10d, "ProcessGroupNCCL", mock.Mock(), create=True):
        model = sharded(whole, "sparse.sparse", sharder, {"a": table_wise(0), "b": table_wise(1)})
    return plain([whole(features), model(features), whole.state_dict()])


def sorted_ids():
    return MCHManagedCollisionModule(ROWS, torch.device("cpu"), DistanceLFU_EvictionPolicy(), 1)


def hashed_ids():
    return HashZchManagedCollisionModule(ROWS, torch.device("cpu"), 2, is_inference=True)


@workflow(
    cases={
        "pooled": {"is_pooled": True, "make_ids": sorted_ids},
        "sequence": {"is_pooled": False, "make_ids": sorted_ids},
        "hashed": {"is_pooled": False, "make_ids": hashed_ids},
    },
    x86_only=True,
)
def quantized_managed_collisions(is_pooled, make_ids):
    if is_pooled:
        collection = bag_collection("a")
        kinds = ManagedCollisionEmbeddingBagCollection, quant.QuantManagedCollisionEmbeddingBagCollection
        tables = collection.embedding_bag_configs()
    else:
        collection = sequence_collection("a")
        kinds = ManagedCollisionEmbeddingCollection, quant.QuantManagedCollisionEmbeddingCollection
        tables = collection.embedding_configs()
    model = Holder(kinds[0](collection, ManagedCollisionCollection({"a": make_ids()}, tables)))
    features = batch("a", ids=1 << 50)
    model(features)
    model = quantize_embeddings(model.eval(), torch.int8, True, [kinds[0]], {kinds[0]: kinds[1]})
    output = plain(model(features))
    assert any(tensor.count_nonzero() for tensor in torch.utils._pytree.tree_leaves(output[0]))
    return output


@workflow
def gathering_shards():
    parts, cpu = list(torch.randn(3, 4, 2)), torch.device("cpu")
    return [
        torch.ops.fbgemm.all_to_one_device(parts, cpu),
        torch.ops.fbgemm.sum_reduce_to_one(parts, cpu),
        parts,
    ]
