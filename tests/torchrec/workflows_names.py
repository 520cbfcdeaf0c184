"""The enums and settings that programs import from fbgemm_gpu, and their pickles."""

import pickle

import torchrec
from fbgemm_gpu.quantize_utils import RoundingMode
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BackendType,
    BoundsCheckMode,
    CacheAlgorithm,
    EmbeddingLocation,
    MultiPassPrefetchConfig,
    PoolingMode,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, WeightDecayMode
from fbgemm_gpu.tbe.monitoring import TBEStatsReporterConfig
from harness import swap_files, workflow
from torchrec.distributed.types import CacheParams

ENUMS = (
    *(BackendType, BoundsCheckMode, CacheAlgorithm, ComputeDevice, EmbeddingLocation, EmbOptimType),
    *(PoolingMode, RoundingMode, SparseType, WeightDecayMode),
)


@workflow
def enum_values():
    return {f"{enum.__module__}.{enum.__name__}": {each.name: each.value for each in enum} for enum in ENUMS}


@workflow
def sparse_types():
    return {
        "traits": {
            str(each): (str(each.as_dtype()), each.bit_rate(), each.align_size(), each.is_float())
            for each in SparseType
        },
        "from_dtype": {str(each): SparseType.from_dtype(each.as_dtype()).name for each in SparseType},
        "from_int": [SparseType.from_int(number).name for number in (0, 1, 2, 3, 4, 5, 6, 8, 9)],
        "as_int": [SparseType.from_int(number).as_int() for number in range(7)],
        "fp8": SparseType.FP8.default_config().config,
    }


@workflow
def pickled_settings():
    cache = CacheParams(
        algorithm=CacheAlgorithm.LFU,
        precision=torchrec.DataType.FP16,
        multipass_prefetch_config=MultiPassPrefetchConfig(),
    )
    settings = [cache, TBEStatsReporterConfig(), *(list(enum) for enum in ENUMS)]
    theirs = swap_files(lambda folder: (folder / "settings").write_bytes(pickle.dumps(settings)))
    loaded = pickle.loads((theirs / "settings").read_bytes())
    assert loaded[:2] == settings[:2]
    return [sorted(map(repr, members)) for members in loaded[2:]]
