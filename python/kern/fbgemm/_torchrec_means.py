"""Corrects TorchRec's mean pooling over tables that are cut by rows, which no kernel can put right.

A shard sees only a part of each bag. So in training TorchRec has the shards sum, and divides the total by a
divisor of its own. That of TorchRec 1.8 also divides the outputs of tables that are sharded in other ways,
leaves out those of grids, mixes up the features of a variable batch, and adds up sample weights where it
should count ids. In serving TorchRec adds up the shards' means.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

_CUT_BY_ROWS = "row_wise", "table_row_wise", "grid_shard"
_MEAN = "MEAN"  # the value of TorchRec's PoolingType.MEAN


def correct_training(embeddingbag: Any) -> None:
    collection = embeddingbag.ShardedEmbeddingBagCollection
    build = collection.__init__

    @functools.wraps(build)
    def build_and_list_means(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        infos = [info for kind in _CUT_BY_ROWS for info in self.sharding_type_to_sharding_infos.get(kind, ())]
        means = {name for table in _mean_tables(infos) for name in table.embedding_names}
        # TorchRec only passes this on to _divisor(). Its own version lists features, which a mean and a sum
        # may share, so this one lists outputs.
        self._pooling_type_to_rs_features = {_MEAN: means}
        self._has_mean_pooling_callback = bool(means)

    collection.__init__ = build_and_list_means
    embeddingbag._create_mean_pooling_divisor = _divisor


def _divisor(
    *,
    lengths: Tensor,
    keys: list[str],
    stride_per_key: list[int],
    variable_batch_per_feature: bool,
    inverse_indices: tuple[list[str], Tensor],
    embedding_names: list[str],
    embedding_dims: list[int],
    dim_per_key: Tensor,
    pooling_type_to_rs_features: dict[str, set[str]],
    **unused: object,
) -> Tensor:
    """What each element of the pooled output is divided by. An output is named FEATURE or FEATURE@TABLE."""
    lengths_of = dict(zip(keys, lengths.clamp(min=1).float().split_with_sizes(stride_per_key), strict=True))
    bags_of = dict(zip(*inverse_indices, strict=True)) if variable_batch_per_feature else None
    counts = {}
    for name in pooling_type_to_rs_features[_MEAN]:
        feature = name.split("@")[0]
        counts[name] = lengths_of[feature][bags_of[feature]] if bags_of else lengths_of[feature]
    ones = torch.ones_like(next(iter(counts.values())))
    by_output = torch.stack([counts.get(name, ones) for name in embedding_names], 1)
    return by_output.repeat_interleave(dim_per_key, 1, output_size=sum(embedding_dims))


def refuse_in_serving(rw_sharding: Any) -> None:
    sharding = rw_sharding.InferRwPooledEmbeddingSharding
    build = sharding.__init__

    @functools.wraps(build)
    def check_and_build(self: Any, sharding_infos: list[Any], env: Any, *args: Any, **kwargs: Any) -> None:
        if env.world_size > 1 and (tables := _mean_tables(sharding_infos)):
            raise NotImplementedError(
                f"the quantized table {tables[0].name!r} has mean pooling, and TorchRec would add up the "
                "means of its row-wise shards: shard it by table or by column"
            )
        build(self, sharding_infos, env, *args, **kwargs)

    sharding.__init__ = check_and_build


def _mean_tables(sharding_infos: list[Any]) -> list[Any]:
    return [info.embedding_config for info in sharding_infos if info.embedding_config.pooling.value == _MEAN]
