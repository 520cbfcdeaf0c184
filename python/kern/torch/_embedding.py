"""Embedding tables that are trained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kern._embedding import (
    Bags,
    Optimizer,
    Table,
    embedding_backward,
    embedding_forward,
    embedding_update,
    sample_weight_backward,
)
from kern._types import BadIndices, Device, Pooling
from kern.torch import _cached, _memory
from kern.torch._cached import CachedTables
from kern.torch._handles import new_handle
from kern.torch._library import is_traced
from kern.torch._lookup import Lookup
from kern.torch._state import Report
from kern.torch._training import EagerLookup

_CPU = torch.device("cpu")


class EmbeddingBags(Lookup):
    """Looks up bags of rows in many tables at once. `weights[t]` is table t, and starts as N(0, 1).

    With an `optimizer` the tables are fused: in training mode, each backward updates their rows in place.
    They are then neither parameters nor buffers, so torch.optim and DistributedDataParallel leave them alone.
    One parameter, `anchor`, stands for them: they are frozen if it needs no gradient.

    Without one they are Parameters, which get sparse gradients.

    Args:
        tables: The (rows, dim) of each.
        feature_tables, pooling, bad_indices: As in kern.Bags.
        learning_rate: Of the optimizer. Set the attribute at any time, or schedule it with FusedOptimizer.
        cache: On a GPU, keeps fused tables in host memory, and this share of their rows on the device.
        dtype: Of the tables: float32, float16 or bfloat16.
    """

    weights: Sequence[Tensor]
    momentum: tuple[Tensor, ...]
    variance: tuple[Tensor, ...]
    anchor: Tensor

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        *,
        feature_tables: Sequence[int] | None = None,
        pooling: Pooling = "sum",
        optimizer: Optimizer | None = None,
        learning_rate: float = 0.01,
        bad_indices: BadIndices = "fail",
        cache: float | None = None,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(tables, feature_tables, pooling, bad_indices)
        device, dtype = _memory.resolve(device), dtype or torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise TypeError(f"dtype must be float32, float16 or bfloat16, not {dtype}")
        if not isinstance(optimizer, Optimizer | None):
            raise TypeError(f"optimizer must be a kern.Optimizer or None, not {type(optimizer).__name__}")
        if cache is not None and not 0 < cache <= 1:
            raise ValueError(f"cache must be a share in (0, 1], not {cache}")
        if cache is not None and optimizer is None:
            raise ValueError("a cache needs an optimizer: torch.optim would write the tables behind it")
        self.optimizer = optimizer
        self.cache = cache
        self.step = 0
        self._group: dict[str, Any] = {"lr": learning_rate}  # FusedOptimizer shows it to schedulers
        self._handle = new_handle(self)

        weights = [_memory.zeros(shape, dtype, self._home(device)) for shape in self.tables]
        states = [optimizer.state_shapes(*shape) for shape in self.tables] if optimizer else []
        self.momentum, self.variance = (
            tuple(_memory.zeros(state[name], torch.float32, device) for state in states if name in state)
            for name in ("momentum", "variance")
        )
        if optimizer is None:
            self.weights = nn.ParameterList(weights)  # type: ignore[assignment]
            self.anchor = torch.zeros(1, device=_CPU, requires_grad=True)
        else:
            self.anchor = nn.Parameter(torch.zeros(1, device=device))
            self._set_weights(weights)
        self.reset_parameters()

    @property
    def learning_rate(self) -> float:
        return float(self._group["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._group["lr"] = rate

    def reset_parameters(self) -> None:
        """Draws new tables, and starts the optimizer afresh."""
        for table in self.weights:
            nn.init.normal_(table)
        for state in (*self.momentum, *self.variance):
            state.zero_()
        self.step = 0

    def forward(
        self, indices: Tensor, offsets: Tensor | None = None, sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes the arrays of kern.Bags. Each sample gets a float32 row, with its features side by side."""
        learns = torch.is_grad_enabled()
        trained = self._trained() if learns and (self.training or self.optimizer is None) else []
        trains = any([leaf.requires_grad for leaf in trained])
        if sample_weights is not None:
            sample_weights = sample_weights.float().reshape(indices.shape)
        learns = trains or (learns and sample_weights is not None and sample_weights.requires_grad)

        result: Tensor
        if not is_traced(indices):
            if learns:
                result = EagerLookup.apply(self, indices, offsets, sample_weights, *trained)  # type: ignore[no-untyped-call]
                return result
            return self._forward(self._bags(indices, offsets, sample_weights))
        if learns or isinstance(self.weights, CachedTables):
            anchor = self.anchor.to(indices.device) if trains else self.anchor.detach()
            dims = [self.tables[table][1] for table in self.feature_tables]
            result = torch.ops.kern.module_lookup(
                self._handle, anchor, indices, offsets, sample_weights, dims, self.pooling
            )
            return result
        return self._read(list(self.weights), None, indices, offsets, sample_weights)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", optimizer={self.optimizer.kind!r}" if self.optimizer else "")

    # ---- What _training.py calls ----

    def _trained(self) -> list[Tensor]:
        return [self.anchor] if self.optimizer else list(self.weights)

    def _forward(self, bags: Bags[Tensor]) -> Tensor:
        return embedding_forward(self._tables(), bags)

    def _backward(
        self, bags: Bags[Tensor], gradient: Tensor, wants_weights: bool, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradient of the sample weights, and then those of _trained(), where they are wanted."""
        tables = self._tables()
        if not any(wanted):
            of_weights = sample_weight_backward(tables, bags, gradient) if wants_weights else None
            return [of_weights, *(None for _ in wanted)]
        if self.optimizer is None:
            found = embedding_backward(tables, bags, gradient, sample_weight_gradient=wants_weights)
            ends = found.offsets.tolist()
            return [found.sample_weight_gradient] + [
                _sparse(table, found.rows[start:end], found.values[start:end]) if is_wanted else None
                for table, is_wanted, start, end in zip(self.weights, wanted, ends, ends[1:], strict=False)
            ]
        for table, momentum in zip(tables, self.momentum, strict=False):
            table.momentum = momentum
        for table, variance in zip(tables, self.variance, strict=False):
            table.variance = variance
        of_weights = embedding_update(
            tables,
            bags,
            gradient,
            self.learning_rate,
            self.optimizer,
            step=self.step + 1,
            sample_weight_gradient=wants_weights,
        )
        self.step += 1
        return [of_weights, torch.zeros_like(self.anchor)]

    def _tables(self) -> list[Table]:
        weights = self.weights
        return weights.attached() if isinstance(weights, CachedTables) else [Table(t) for t in weights]

    # ---- Moving, copying and storing fused tables, which nn.Module does not know of ----

    def _home(self, device: torch.device) -> torch.device:
        """Where the tables of a module on this device are."""
        return _CPU if self.cache and _cached.can_cache(device) else device

    def _set_weights(self, weights: Sequence[Tensor]) -> None:
        device = self.anchor.device
        if self.cache and _cached.can_cache(device):
            self.weights = CachedTables(weights, device, self.cache)
        else:
            self.weights = tuple(weights)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        converted = _memory.keeping_huge_pages(fn)
        if self.optimizer is None:
            super()._apply(converted, recurse)  # type: ignore[no-untyped-call]
            return self
        old = torch.empty(0, dtype=self.weights[0].dtype, device=self.anchor.device)
        new, keeps_float32 = fn(old), fn(old.float()).dtype == torch.float32
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        home = self._home(new.device)
        if home == new.device and self._home(old.device) == old.device:
            self._set_weights([converted(table) for table in self.weights])
        else:  # they must not pass through the device, which may not have room for them
            self._set_weights([_moved(table, new.dtype, home) for table in self.weights])
        self.momentum, self.variance = (
            tuple(converted(s) if keeps_float32 else s.to(new.device) for s in states)
            for states in (self.momentum, self.variance)
        )
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._handle = new_handle(self)
        if self.optimizer is not None:
            home = self._home(self.anchor.device)
            self._set_weights([table.to(home) for table in self.weights])

    def _fused_state(self) -> dict[str, Tensor]:
        lists = {"weights": self.weights, "momentum": self.momentum, "variance": self.variance}
        return {f"{name}.{t}": tensor for name, each in lists.items() for t, tensor in enumerate(each)} | {
            "step": torch.tensor(self.step, device=_CPU),
            "learning_rate": torch.tensor(self.learning_rate, dtype=torch.float64, device=_CPU),
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.optimizer is not None:
            destination.update({prefix + name: tensor for name, tensor in self._fused_state().items()})

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        if self.optimizer is None:
            return
        state = self._fused_state()
        for name, own in state.items():
            saved = report.take(state_dict, prefix + name)
            if saved is None:
                continue
            if saved.shape != own.shape:
                report.errors.append(f"{prefix}{name} must have the shape {own.shape}, not {saved.shape}")
            elif assign:
                state[name] = saved.detach() if name.startswith("weights") else saved.to(own.dtype)
            else:
                own.copy_(saved.detach())
        self.step, self.learning_rate = int(state["step"]), float(state["learning_rate"])
        if assign:
            self._assign(state)
        state_dict[prefix + "anchor"] = self.anchor

    def _assign(self, state: dict[str, Tensor]) -> None:
        """Takes the tensors themselves, and moves to their device, unless that is where cached ones live."""
        weights, momentum, variance = (
            [tensor for key, tensor in state.items() if key.startswith(name)]
            for name in ("weights", "momentum", "variance")
        )
        if weights[0].device != self._home(self.anchor.device):
            self.anchor = nn.Parameter(torch.zeros(1, device=weights[0].device), self.anchor.requires_grad)
        device = self.anchor.device
        self._set_weights([table.to(self._home(device)) for table in weights])
        self.momentum, self.variance = (
            tuple(_moved(s, s.dtype, device) for s in states) for states in (momentum, variance)
        )


def _moved(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """What has no values yet becomes zeros."""
    return _memory.zeros(tensor.shape, dtype, device) if tensor.is_meta else tensor.to(device, dtype)


def _sparse(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    values = values[:, : table.shape[1]].to(table.dtype).contiguous()
    return torch.sparse_coo_tensor(rows[None], values, table.shape, is_coalesced=True, check_invariants=False)
