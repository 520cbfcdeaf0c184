"""Where the tables of an EmbeddingBags live, and how they are moved, copied and stored.

nn.Module does this for Parameters. It does not know of fused tables and their optimizer's state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import ref

import torch
from torch import Tensor, nn

from kern._embedding import Optimizer
from kern._types import CachePolicy
from kern.torch import _cached, _memory
from kern.torch._accumulator import GradientAccumulator
from kern.torch._anchor_value import (
    Anchor,
    ReadSchedule,
    count_writes,
    has_stamp,
    is_readable,
    refuse_written_anchor,
    stamp_of,
    write_stamp,
)
from kern.torch._cached import CachedTables, HostTensors
from kern.torch._checks import without_undershoot
from kern.torch._fused_table import FusedTables
from kern.torch._lookup import Lookup
from kern.torch._parameters import SparseTables
from kern.torch._state import Report, Tensors

_CPU = torch.device("cpu")

# A stored rate under this share of the module's own is taken to be that of a schedule which has ended.
_SPENT_SHARE = 1e-3


class FloatTables(Lookup):
    optimizer: Optimizer | None
    cache: float | None
    cache_policy: CachePolicy
    host_state: bool
    weights: Sequence[Tensor]
    momentum: Sequence[Tensor]
    variance: Sequence[Tensor]
    anchor: Tensor
    step: int
    _group: dict[str, Any]  # the parameter group that FusedOptimizer shows to schedulers
    _accumulator: GradientAccumulator
    _stamp: float  # the value that the anchor must have
    _writes: int  # the anchor's count of writes when it was last read
    _allowed_writes: int
    _is_written: bool
    _anchor_reads: ReadSchedule
    _evaluated_models: tuple[ref[nn.Module], ...] = ()  # those of the last eval(), the outermost first
    _is_frozen_by_eval = False  # whether the outermost has only fused tables to train
    _views: list[Tensor]  # see _keep_views()
    _spent_rate: float | None = None  # a loaded rate below _SPENT_SHARE, until the user sets a rate

    @property
    def learning_rate(self) -> float:
        return without_undershoot(float(self._group["lr"]))

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._group["lr"], self._spent_rate = rate, None

    def _refuse_spent_rate(self) -> None:
        if self._spent_rate is not None and self.learning_rate <= self._spent_rate:
            raise RuntimeError(
                f"the tables' learning rate is {self._spent_rate:g}, from a checkpoint whose schedule had "
                "ended: to fine-tune, set the module's learning_rate after the load and before making a "
                "scheduler; to resume, load the FusedOptimizer's state too"
            )
        self._spent_rate = None

    def _require_own_anchor(self) -> None:
        if self._parameters.get("anchor") is not self._own_anchor[0]:
            raise RuntimeError(
                "fused tables cannot train once their `anchor` is replaced, as by DataParallel, FSDP or "
                "functional_call(): leave the module out of that, or make it without an optimizer"
            )

    def _note_anchor(self) -> None:
        if type(self.anchor) is nn.Parameter:
            self.anchor.__class__ = Anchor
        self._own_anchor = (self.anchor,)  # in a tuple, which nn.Module does not register

    def _write_stamp(self) -> None:
        if self.optimizer is not None:
            self._undo_new_writes()
            self._is_written = False

    def _undo_new_writes(self) -> None:
        """Restores the stamp. A write that _count_writes() has noted stays noted."""
        with self._accumulator.lock:
            self._stamp = stamp_of(self.step)
            if is_readable(anchor := self._parameters.get("anchor")):
                write_stamp(anchor, self._stamp)
            self._forget_new_writes()

    def _count_writes(self) -> None:
        """Notes whether the anchor was written since the last count."""
        writes = count_writes(self._own_anchor[0])
        if writes != self._writes or self._allowed_writes:
            self._is_written |= writes - self._writes > self._allowed_writes
            self._writes, self._allowed_writes = writes, 0

    def _allow_one_write(self) -> None:
        """Accepts one write before the next count, if it keeps the stamp."""
        self._count_writes()
        self._allowed_writes = 1

    def _forget_new_writes(self) -> None:
        self._writes, self._allowed_writes = count_writes(self._own_anchor[0]), 0

    def _check_stamp(self, sparingly: bool = False) -> None:
        """Refuses a module whose anchor was written. `sparingly` seldom waits for a GPU."""
        anchor = self._parameters.get("anchor")
        if not is_readable(anchor):
            return
        self._count_writes()
        if self._is_written:
            refuse_written_anchor()
        may_read = anchor.is_cpu or not sparingly or self._anchor_reads.is_due(anchor)
        if may_read and not has_stamp(anchor, self._stamp):
            with self._accumulator.lock:  # another thread may be in the middle of a step
                other_processes_step_it = anchor.is_cpu and anchor.untyped_storage().is_shared()
                if not (has_stamp(anchor, self._stamp) or other_processes_step_it):
                    refuse_written_anchor()

    def _reset_optimizer(self) -> None:
        for state in (*self.momentum, *self.variance):
            state.zero_()
        self.step = 0
        self._write_stamp()

    def _allocate(self, dtype: torch.dtype, device: torch.device) -> None:
        self._anchor_reads = ReadSchedule()
        if self.optimizer is None:
            tables = [_memory.zeros(shape, dtype, device) for shape in self.tables]
            self.weights = SparseTables(tables)  # type: ignore[assignment]
            self.momentum = self.variance = Tensors()
            return
        self.anchor = nn.Parameter(torch.zeros(1, device=device))
        self._accumulator = GradientAccumulator(self)  # type: ignore[arg-type]
        self.weights = [torch.empty(shape, dtype=dtype, device="meta") for shape in self.tables]
        states = [self.optimizer.state_shapes(*shape) for shape in self.tables]
        self.momentum, self.variance = (
            [torch.empty(state[name], device="meta") for state in states if name in state]
            for name in ("momentum", "variance")
        )
        self._place()
        self.step = 0  # a subclass's reset_parameters() may only draw the tables
        self._write_stamp()

    def _is_cached_on(self, device: torch.device) -> bool:
        return bool(self.cache) and _cached.can_cache(device)

    @torch.no_grad()
    def _place(self, dtype: torch.dtype | None = None) -> None:
        """Puts fused tables and their state where they belong for the anchor's device, with a new cache.

        Each tensor is let go as soon as it is moved, so that there is never a second copy of all. Cached
        tables do not pass through the device, which may not have room for them.
        """
        self._note_anchor()
        device = self.anchor.device
        is_cached = self._is_cached_on(device)
        has_host_state = is_cached and self.host_state
        weights, momentum, variance = list(self.weights), list(self.momentum), list(self.variance)
        self.weights, self.momentum, self.variance, self._views = weights, momentum, variance, []
        for t in range(len(weights)):
            weights[t] = (_memory.pinned if is_cached else _moved)(
                weights[t], dtype or weights[t].dtype, device
            )
        for states in (momentum, variance):
            for t in range(len(states)):
                states[t] = (_memory.pinned if has_host_state else _moved)(states[t], torch.float32, device)

        self.weights = tables = FusedTables.of(weights, self)
        self.momentum, self.variance = Tensors(momentum), Tensors(variance)
        self._keep_views(tables)
        if self.cache and is_cached:
            self.weights = cached = CachedTables(tables, device, self.cache, self.cache_policy)
            if has_host_state:
                self.momentum, self.variance = (
                    HostTensors(states, device, cached.settle) for states in (momentum, variance)
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        converted = _memory.keeping_huge_pages(fn)
        if self.optimizer is None:
            super()._apply(converted, recurse)  # type: ignore[no-untyped-call]
            return self
        old = torch.empty(0, dtype=self.weights[0].dtype, device=self.anchor.device)
        new, probe = fn(old), old.float()
        keeps_state = fn(probe) is probe
        if new.device != old.device:
            self._accumulator.move(new.device)
        self._check_stamp()
        if type(self.anchor) is Anchor:  # PyTorch may make a Parameter of it, which a subclass forbids
            self.anchor.__class__ = nn.Parameter  # type: ignore[assignment]
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._note_anchor()
        self._write_stamp()  # to_empty() keeps no value
        if self._is_cached_on(old.device) or self._is_cached_on(new.device):
            self._place(new.dtype)
            return self
        with torch.no_grad():
            self.weights = tables = FusedTables.of(map(converted, self.weights), self)
        # The state stays float32, and keeps its values even through to_empty(), which a load need not follow.
        self.momentum, self.variance = (
            Tensors(fn(s) if keeps_state else _moved(s, torch.float32, new.device) for s in states)
            for states in (self.momentum, self.variance)
        )
        self._keep_views(tables)
        return self

    def _keep_views(self, tables: FusedTables) -> None:
        """Halves the time in which each call checks where the tables lie.

        When a tensor gains or loses its second reference in C++, PyTorch takes the GIL to adjust its Python
        object. A view holds that second reference for good.
        """
        self._views = [tensor[...] for tensor in (*tables.plain, *self.momentum, *self.variance)]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no gradient, as a Parameter's has none."""
        if self.optimizer is not None:
            self._count_writes()
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        own = "_accumulator", "_views", "_evaluated_models"
        return {name: value for name, value in state.items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self.optimizer is not None:
            self._accumulator = GradientAccumulator(self)  # type: ignore[arg-type]
            self._place()
            self._forget_new_writes()

    def _fused_state(self) -> dict[str, Tensor]:
        weights = [table.data for table in self.weights]  # as plain tensors
        lists = {"weights": weights, "momentum": self.momentum, "variance": self.variance}
        return {f"{name}.{t}": tensor for name, each in lists.items() for t, tensor in enumerate(each)} | {
            "step": torch.tensor(self.step, device=_CPU),
            "learning_rate": torch.tensor(self.learning_rate, dtype=torch.float64, device=_CPU),
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.optimizer is not None:
            if not torch.compiler.is_compiling():
                self._check_stamp()
            destination.update({prefix + name: tensor for name, tensor in self._fused_state().items()})

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        if self.optimizer is None:
            return
        self._count_writes()
        state = self._fused_state()
        tables = [name for name in state if name.startswith("weights")]
        has_tables = all(prefix + name in state_dict for name in tables)
        has_only_tables = [name for name in state if prefix + name in state_dict] == tables
        if has_only_tables and all(
            getattr(state_dict[prefix + name], "shape", None) == state[name].shape for name in tables
        ):
            self._reset_optimizer()
            state["step"].zero_()
        for name in tables if has_only_tables else state:
            own = state[name]
            saved = report.take(state_dict, prefix + name)
            if saved is None:
                continue
            if saved.shape != own.shape:
                report.errors.append(f"{prefix}{name} must have the shape {own.shape}, not {saved.shape}")
            elif assign:
                state[name] = saved.detach() if name.startswith("weights") else saved.to(own.dtype)
            else:
                own.copy_(saved.detach())
        self.step, rate = int(state["step"]), float(state["learning_rate"])
        if rate < _SPENT_SHARE * self.learning_rate:
            self._group["lr"] = self._spent_rate = rate
        elif rate != self.learning_rate:
            self.learning_rate = rate
        if assign:
            self._assign(state)
        if has_tables:
            self._write_stamp()
        state_dict[prefix + "anchor"] = self.anchor

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        if self.optimizer is not None and self.anchor is self._own_anchor[0]:
            self._note_anchor()
            self._forget_new_writes()  # PyTorch has copied the anchor to itself

    def _assign(self, state: dict[str, Tensor]) -> None:
        """Adopts the loaded tensors without copying, and moves the module to their device.

        A cached module that is given host tensors stays on its GPU.
        """
        self.weights, self.momentum, self.variance = (
            [tensor for key, tensor in state.items() if key.startswith(name)]
            for name in ("weights", "momentum", "variance")
        )
        theirs, ours = self.weights[0].device, self.anchor.device
        if theirs != (_CPU if self._is_cached_on(ours) else ours):
            self.anchor = nn.Parameter(
                torch.full((1,), self._stamp, device=theirs), self.anchor.requires_grad
            )
        self._place()


def _moved(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor with this type and device. A meta tensor becomes zeros."""
    if tensor.is_meta:
        return _memory.zeros(tensor.shape, dtype, device)
    return _memory.keeping_huge_pages(lambda t: t.to(device, dtype))(tensor)
