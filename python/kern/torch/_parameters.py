"""Tables that torch.optim trains: Parameters that get sparse gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from kern.torch._batches import BatchGradient, join, sum_by_row
from kern.torch._passes import running_pass


class SparseTables(nn.EmbeddingBag, nn.ParameterList):
    """A ParameterList. DistributedDataParallel expects a sparse gradient only from a module that is one of
    PyTorch's own tables, so it also poses as an empty one of those.

    A compiled graph cannot return sparse gradients. It takes `link` in place of the tables: a tensor of one
    element that autograd takes to be computed from them, and whose backward runs outside of the graph.
    """

    num_embeddings = embedding_dim = 0
    padding_idx = None
    sparse = True
    extra_repr = nn.ParameterList.extra_repr
    link: Tensor

    def __init__(self, tables: Iterable[Tensor]) -> None:
        nn.ParameterList.__init__(self, tables)
        self._relink()

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return torch.empty(0, 0)

    def as_tuple(self) -> tuple[Tensor, ...]:
        """The tables, in a hundredth of the time of iterating, unless one is parametrized or pruned."""
        if [*self._parameters] == self._names:
            return tuple(self._parameters.values())  # type: ignore[arg-type]
        return tuple(self)

    def offer(self, batch: BatchGradient) -> None:
        """Leaves a compiled lookup's gradient for the link's backward."""
        if [*map(id, self)] != self._linked:
            raise RuntimeError(
                "a compiled EmbeddingBags cannot train tensors that were swapped in for its weights, as by "
                "functional_call() or fully_shard(): leave it out of torch.compile"
            )
        running_pass().offered.setdefault(self.link.grad_fn, []).append(batch)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if "link" in vars(self):
            self._relink()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._relink()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "link"}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._relink()

    def _relink(self) -> None:
        """Frozen tables are linked too, since they may be thawed."""
        tables = [table for _, table in self.named_parameters(recurse=False, remove_duplicate=False)]
        self._names = [*map(str, range(len(self)))]
        frozen = [t for t in tables if not t.requires_grad and not t.is_inference()]
        with torch.inference_mode(False), torch.enable_grad():
            for table in frozen:
                table.requires_grad = True
            self.link, self._linked = _Link.apply(*tables), [*map(id, tables)]  # type: ignore[no-untyped-call]
            for table in frozen:
                table.requires_grad = False


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tables: Tensor) -> Tensor:
        ctx.tables = tables  # with save_for_backward(), the backward could run only once
        return torch.zeros(1, dtype=torch.float32, device=tables[0].device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        batch = join(running_pass().offered.pop(ctx))
        return sparse_gradients(batch, ctx.tables, [table.requires_grad for table in ctx.tables])


def sparse_gradients(
    batch: BatchGradient, tables: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    sums = sum_by_row(batch, tables, wanted)
    return tuple(_sparse(table, *sums[t]) if wanted[t] else None for t, table in enumerate(tables))


def _sparse(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Copies its arguments, since a view would keep the room for every index of the batch alive."""
    return torch.sparse_coo_tensor(
        rows.clone()[None],
        values.to(table.dtype, copy=True),
        table.shape,
        is_coalesced=True,
        check_invariants=False,
    )
