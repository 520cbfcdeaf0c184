"""Tables that are one Parameter with a dense gradient, which TorchRec replicates for data parallelism."""

from __future__ import annotations

from itertools import pairwise, repeat

import torch
from torch import Tensor, nn

from kern import _native
from kern._embedding import Bags, bag_fields, look_up
from kern._tables import NativeTables
from kern.fbgemm._training_buffers import KernelViews, split, starts
from kern.fbgemm._training_inputs import watch_inputs
from kern.fbgemm._training_lookup import BatchedTables, Receipt
from kern.fbgemm._training_options import refuse
from kern.fbgemm._types import PoolingMode, SparseType
from kern.torch import _cached, _memory
from kern.torch._batches import BatchGradient


class DenseTableBatchedEmbeddingBagsCodegen(BatchedTables):
    """Takes the arguments of FBGEMM's class. An id outside its table is an error."""

    def __init__(
        self,
        embedding_specs: list[tuple[int, int]],
        feature_table_map: list[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        use_mtia: bool = False,
    ) -> None:
        refuse(use_mtia=use_mtia)
        super().__init__(embedding_specs, feature_table_map, weights_precision, pooling_mode, output_dtype)
        self.embedding_specs, self.use_cpu = embedding_specs, use_cpu
        self.current_device = device = _memory.resolve("cpu" if use_cpu else "cuda")
        self.weights_physical_offsets = offsets = starts(rows * dim for rows, dim in self._shapes)
        self.weights = nn.Parameter(
            _memory.zeros(offsets[-1:], weights_precision.as_dtype(), device).normal_()
        )
        self._sizes = tuple(size for shape in self._shapes for size in shape)
        self._describe_layout(device)
        by_feature = [offsets[table] for table in self._feature_tables]
        self.register_buffer("weights_offsets", torch.tensor(by_feature, device=device))
        watch_inputs(self)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
    ) -> Tensor:
        options = per_sample_weights, feature_requires_grad, batch_size_per_feature_per_rank
        return self._forward(self.weights, indices, offsets, *options)

    def split_embedding_weights(self) -> list[Tensor]:
        """A view of each table."""
        return self._split(self.weights.detach())

    def _split(self, flat: Tensor) -> list[Tensor]:
        return split(repeat(flat), self.weights_physical_offsets, self._shapes)

    def _tables(self, flat: Tensor) -> NativeTables:
        """`flat` need not be the module's own Parameter, as under functional_call()."""
        views = self._views
        if views is None or not views.are_of((flat,)):
            views = self._views = KernelViews([flat], [self._split(flat.detach())])
        return self._preparation.of(views.groups[0])

    def _anchor_and_flats(self) -> tuple[Tensor, list[Tensor]]:
        return self.weights, [self.weights]

    def _look_up(self, anchor: Tensor, bags: Bags[Tensor], trains: bool) -> tuple[Tensor, Receipt]:
        return look_up(self._tables(anchor), bags, self._result_dtype), Receipt(
            frozen_tables=self._frozen_tables()
        )

    def _backward(
        self, anchor: Tensor, batch: BatchGradient, receipt: Receipt, trains: bool, wants_weights: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        ends, rows, sums, of_weights = _native.embedding_backward(
            self._tables(anchor), bag_fields(batch.bags), batch.gradient, trains, wants_weights, None
        )
        if not trains:
            return None, of_weights
        sums = sums.to(anchor.dtype)
        if not _cached.can_cache(anchor.device):  # the tables are on the CPU
            gradient = torch.empty_like(anchor)
            _native.spread_rows(ends, rows, sums, self._sizes, gradient)
        else:
            gradient = torch.zeros_like(anchor)
            for table, (start, end) in zip(self._split(gradient), pairwise(ends.tolist()), strict=True):
                table.index_copy_(0, rows[start:end], sums[start:end, : table.shape[1]])
        for t in self._frozen_tables() | receipt.frozen_tables:
            gradient[self.weights_physical_offsets[t] : self.weights_physical_offsets[t + 1]] = 0
        return gradient, of_weights
