"""Which module of fbgemm_gpu holds which name. Modules are named without the leading `fbgemm_gpu.`."""

_TRAINING = "split_table_batched_embeddings_ops_training"
_INFERENCE = "split_table_batched_embeddings_ops_inference"

# Each row has the module in which FBGEMM defines some names, the module of this package that defines them,
# and the names. A class takes the first as its __module__.
HOMES: list[tuple[str, str, str]] = [
    ("", "_types", "__version__ open_source"),
    # Training
    (_TRAINING, "_training", "SplitTableBatchedEmbeddingBagsCodegen"),
    (_TRAINING, "_training_dense", "DenseTableBatchedEmbeddingBagsCodegen"),
    # Inference
    (_INFERENCE, "_inference", "IntNBitTableBatchedEmbeddingBagsCodegen"),
    (
        _INFERENCE,
        "_inference_rows",
        "align_to_cacheline rounded_row_size_in_bytes unpadded_row_size_in_bytes",
    ),
    # Pooled outputs
    ("permute_pooled_embedding_modules", "_permute_pooled", "PermutePooledEmbeddings"),
    ("permute_pooled_embedding_modules_split", "_permute_pooled", "PermutePooledEmbeddingsSplit"),
    # Quantized communication
    (
        "quantize_comm",
        "_comm",
        "QuantizationContext QuantizedCommCodec ROW_DIM_DEFAULT MX_GROUP_SIZE_DEFAULT",
    ),
    (
        "quantize_utils",
        "_conversions",
        "fp32_to_fp16_with_clamp fp32_to_bf16_with_clamp fp32_to_hfp8_with_clamp",
    ),
    ("quantize_utils", "_conversions", "fp16_to_fp32 bf16_to_fp32 hfp8_to_fp32"),
    ("quantize_utils", "_conversions", "fp32_to_mx4 mx4_to_fp32 mx4_to_float"),
    # Enums and settings
    ("split_embedding_configs", "_types", "EmbOptimType SparseType QuantizationConfig FP8QuantizationConfig"),
    ("tbe.config.embedding_config", "_types", "BoundsCheckMode ComputeDevice EmbeddingLocation PoolingMode"),
    ("tbe.config.embedding_config", "_types", "RecordCacheMetrics DEFAULT_SCALE_BIAS_SIZE_IN_BYTES"),
    ("tbe.config.optimizer_config", "_types", "WeightDecayMode"),
    ("tbe.cache.cache_config", "_types", "CacheAlgorithm MultiPassPrefetchConfig"),
    ("tbe.monitoring.runtime_monitor", "_types", "TBEStatsReporterConfig"),
    ("triton.common", "_types", "RoundingMode"),
    (_TRAINING, "_types", "RESParams"),
    # Tables on SSDs and in key-value stores, which kern lacks
    ("tbe.ssd.common", "_key_value", "ASSOC"),
    ("tbe.ssd.ssd_config", "_key_value", "BackendType EvictionPolicy KVZCHParams KVZCHTBEConfig"),
    ("tbe.ssd.training", "_key_value", "SSDTableBatchedEmbeddingBags"),
    ("tbe.ssd.utils.partially_materialized_tensor", "_key_value", "PartiallyMaterializedTensor"),
    ("tbe.cache.kv_embedding_ops_inference", "_key_value", "KVEmbeddingInference"),
]

_CONFIG_ENUMS = "BoundsCheckMode ComputeDevice EmbeddingLocation PoolingMode RecordCacheMetrics"
_ENUMS = f"{_CONFIG_ENUMS} CacheAlgorithm"
_KEY_VALUE_SETTINGS = "BackendType EvictionPolicy KVZCHParams KVZCHTBEConfig"

# The other modules from which programs import those names.
ALIASES: dict[str, str] = {
    "quantize_comm": "SparseType",
    "quantize_utils": "RoundingMode SparseType",
    "runtime_monitor": "TBEStatsReporterConfig",
    "sparse_ops": "",
    "split_table_batched_embeddings_ops": (
        f"{_ENUMS} SparseType WeightDecayMode SplitTableBatchedEmbeddingBagsCodegen "
        "DenseTableBatchedEmbeddingBagsCodegen IntNBitTableBatchedEmbeddingBagsCodegen "
        "rounded_row_size_in_bytes"
    ),
    "split_table_batched_embeddings_ops_common": (
        f"{_ENUMS} {_KEY_VALUE_SETTINGS} MultiPassPrefetchConfig DEFAULT_SCALE_BIAS_SIZE_IN_BYTES"
    ),
    _INFERENCE: f"{_ENUMS} SparseType DEFAULT_SCALE_BIAS_SIZE_IN_BYTES",
    _TRAINING: (f"{_ENUMS} SparseType WeightDecayMode MultiPassPrefetchConfig TBEStatsReporterConfig"),
    "tbe.cache": "CacheAlgorithm MultiPassPrefetchConfig",
    "tbe.config": f"{_CONFIG_ENUMS} WeightDecayMode",
    "tbe.monitoring": "TBEStatsReporterConfig",
    "tbe.ssd": f"{_KEY_VALUE_SETTINGS} ASSOC SSDTableBatchedEmbeddingBags",
}
