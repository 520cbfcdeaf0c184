"""Fills the shards of a quantized collection with the collection's rows.

TorchRec 1.8 leaves new shards as zeros, and expects a load to follow. A program that omits the load would
serve those zeros without an error.
"""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor

# A table's values as bytes, and the bytes of its scales and biases if it has any.
_Rows = tuple[Tensor, Tensor | None]


def fill_sharded_bags(quant_embeddingbag: Any) -> None:
    _fill_when_built(quant_embeddingbag.ShardedQuantEmbeddingBagCollection)


def fill_sharded_sequences(quant_embedding: Any) -> None:
    _fill_when_built(quant_embedding.ShardedQuantEmbeddingCollection)


def _fill_when_built(collection: Any) -> None:
    build = collection.__init__

    @functools.wraps(build)
    def build_and_fill(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        build(self, module, *args, **kwargs)
        # Under managed collisions a row means nothing without the map from ids, which only a load brings.
        if not hasattr(module, "_managed_collision_collection"):
            _copy_rows(module, self)

    collection.__init__ = build_and_fill


def _copy_rows(whole: Any, sharded: Any) -> None:
    sources = {
        spec[0]: rows
        for tables in filter(_has_values, whole._emb_modules)
        for spec, rows in zip(tables.embedding_specs, tables.split_embedding_weights(), strict=True)
    }
    for shards, group in sharded.tbes_configs().items():
        if sources and _has_values(shards):
            parts = [_part_of(sources[shard.name], shard) for shard in group.embedding_tables]
            shards.assign_embedding_weights(parts)


def _has_values(tables: Any) -> bool:
    return bool(tables.weight_initialized and tables.current_device.type != "meta")


def _part_of(table: _Rows, shard: Any) -> _Rows:
    """What one shard holds of a table. Each shard of a row's columns repeats the row's scale and bias."""
    values, scales_and_biases = table
    first_row, first_column = shard.local_metadata.shard_offsets
    if first_column + shard.local_cols > shard.embedding_dim:
        raise ValueError(
            f"the plan cuts more than the {shard.embedding_dim} columns of the table {shard.name!r}, since "
            "TorchRec counted its rows' scales, biases and padding as columns: call "
            "quant_prep_enable_quant_state_dict_split_scale_bias_for_types() before you quantize the model"
        )
    rows = slice(first_row, first_row + shard.local_rows)
    bits = 8 * values.shape[1] // shard.embedding_dim
    columns = slice(first_column * bits // 8, (first_column + shard.local_cols) * bits // 8)
    return values[rows, columns], None if scales_and_biases is None else scales_and_biases[rows]
