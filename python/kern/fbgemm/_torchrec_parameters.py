"""Ties the parameter that TorchRec shows for each table to the module that trains the table.

TorchRec's parameters only alias the rows. Freezing one, before or after sharding, would not stop its table.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor, nn

from kern.fbgemm._training_dense import DenseTableBatchedEmbeddingBagsCodegen
from kern.fbgemm._training_lookup import BatchedTables


def tie_sharded_bags(embeddingbag: Any) -> None:
    _tie_sharded(embeddingbag.ShardedEmbeddingBagCollection, "embedding_bags")


def tie_sharded_sequences(embedding: Any) -> None:
    _tie_sharded(embedding.ShardedEmbeddingCollection, "embeddings")


def tie_unsharded(fused_embedding_modules: Any) -> None:
    _tie_unsharded(fused_embedding_modules.FusedEmbeddingBagCollection, "embedding_bags")
    _tie_unsharded(fused_embedding_modules.FusedEmbeddingCollection, "embeddings")


def _tie_unsharded(collection: Any, attribute: str) -> None:
    """`attribute` names the collection's ModuleDict, which has a holder of `weight` for each table."""
    build = collection.__init__

    @functools.wraps(build)
    def build_and_tie(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        holders = getattr(self, attribute)
        for kernel in self._emb_modules:
            kernel._emb_module.follow([holders[table.name] for table in kernel._embedding_tables])

    collection.__init__ = build_and_tie


def _tie_sharded(collection: Any, attribute: str) -> None:
    build, make_parameters = collection.__init__, collection._initialize_torch_state

    @functools.wraps(build)
    def build_and_freeze(self: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
        build(self, module, *args, **kwargs)
        _copy_freezing(getattr(module, attribute, {}), getattr(self, attribute, {}))

    @functools.wraps(make_parameters)
    def make_and_tie(self: Any, *args: Any, **kwargs: Any) -> None:
        """TorchRec calls this again when it reshards."""
        earlier = getattr(self, attribute, {})
        make_parameters(self, *args, **kwargs)
        holders = getattr(self, attribute)
        for kernel in (each for lookup in self._lookups for each in lookup.modules()):
            if isinstance(tables := getattr(kernel, "emb_module", None), BatchedTables):
                _tie(tables, [holders[table.name] for table in kernel.config.embedding_tables])
        _copy_freezing(earlier, holders)

    collection.__init__, collection._initialize_torch_state = build_and_freeze, make_and_tie


def _tie(tables: BatchedTables, holders: list[Any]) -> None:
    """The column-wise shards of one table share a holder."""
    for holder in dict.fromkeys(holders):
        if not isinstance(tables, DenseTableBatchedEmbeddingBagsCodegen):
            holder.weight = _as_leaf(holder.weight)
        elif not hasattr(holder.weight, "is_freezable"):
            holder.weight.__class__ = _freezable(holder.weight.__class__)
    tables.follow(holders)


def _copy_freezing(source: Mapping[str, Any], target: Mapping[str, Any]) -> None:
    for name, holder in source.items():
        weight = getattr(holder, "weight", None)
        if isinstance(weight, nn.Parameter) and not weight.requires_grad and name in target:
            target[name].weight.requires_grad_(False)


def _as_leaf(old: Any) -> nn.Parameter:
    """Replaces a fused table's parameter, also in the optimizer that TorchRec made for that table alone.

    The old one cannot be frozen: on a CPU it is no leaf, and on a GPU it needs no gradient from the start.
    """
    new: Any = nn.Parameter(old.data)
    [optimizer] = new._in_backward_optimizers = old._in_backward_optimizers
    optimizer.params = dict.fromkeys(optimizer.params, new)
    optimizer.param_groups[0]["params"] = [new]
    optimizer.state[new] = optimizer.state.pop(old)
    return new  # type: ignore[no-any-return]


@functools.cache
def _freezable(slice_class: Any) -> type[Tensor]:
    """A dense table's parameter must stay a slice of the flat one, which DistributedDataParallel reduces.

    PyTorch freezes only leaves, so this subclass keeps the flag itself.
    """

    class DenseTableSlice(slice_class):  # type: ignore[misc]
        is_freezable = requires_grad = True

        def requires_grad_(self, requires_grad: bool = True) -> Self:
            self.requires_grad = requires_grad
            return self

        @property
        def grad(self) -> Tensor | None:
            """Optimizers skip a parameter without a gradient. On zeros, they would still decay it."""
            return super().grad if self.requires_grad else None

        @grad.setter
        def grad(self, gradient: Tensor | None) -> None:
            slice_class.grad.fset(self, gradient)

    return DenseTableSlice
