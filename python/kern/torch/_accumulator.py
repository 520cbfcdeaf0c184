"""The gradient of a module's fused tables, from the backward passes that accumulate it to the optimizer's
step.

The gradient is kept as the batches themselves, with the gradients of their results. So the usual step, of one
batch, is one call of the fused kernel, and no row's gradient is ever stored.

A lookup's backward calls offer(). When the pass ends, receive() gets the pass's batches. It steps at once,
unless a FusedOptimizer holds the module; that optimizer, the holder, then calls step().
"""

from __future__ import annotations

import math
import threading
import warnings
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakMethod, WeakValueDictionary, ref

import torch
from torch import Tensor

from kern.torch._anchor_gradient import AnchorGradient
from kern.torch._batches import BatchGradient, join, sum_by_row
from kern.torch._cached import for_kernels
from kern.torch._passes import at_end_of_pass, is_in_pass, running_pass

if TYPE_CHECKING:
    from kern.torch._embedding import EmbeddingBags

# This many passes without a step cause a warning, unless earlier steps came after about as many.
LEAST_PATIENCE = 100

# The kernel's limit on a gradient depends on the batch, but exceeds this for any batch that fits in memory.
_SURELY_ACCEPTED = 2.0**20

# Each GradientAccumulator that a FusedOptimizer has held, by the id() of its anchor.
HELD: WeakValueDictionary[int, GradientAccumulator] = WeakValueDictionary()


class GradientAccumulator:
    def __init__(self, module: EmbeddingBags) -> None:
        self._module = ref(module)
        self._lock = threading.RLock()  # threads may run passes at once, and kernels release the GIL
        self._holder: ref[torch.optim.Optimizer] | None = None
        self._watched: ref[Tensor] | None = None  # the anchor that has our hook
        self._passes, self._patience = 0, LEAST_PATIENCE  # passes since the holder's last step
        self.batches: list[BatchGradient] = []
        self.drop()

    @property
    def module(self) -> EmbeddingBags:
        module = self._module()
        assert module is not None  # only the module and its running calls own this object
        return module

    def hold(self, optimizer: torch.optim.Optimizer) -> None:
        """Leaves stepping to `optimizer`, for as long as the optimizer lives."""
        self._holder = ref(optimizer)

    def drop(self) -> None:
        self.batches.clear()
        self._factor: float | Tensor | None = None  # yet to be multiplied into the batches' gradients
        self._scaler: torch.GradScaler | None = None  # the scaler whose scale the gradients still carry
        self._is_unscaled = False
        self.has_overflowed: bool | None = None  # known once a GradScaler has asked
        self.is_zeroed = False
        self.outlasts_zeroing = False  # another optimizer has stepped, so its zero_grad() must not drop this

    # ---- Accumulating ----

    def before_lookup(self, trains: bool) -> None:
        if is_in_pass():
            running_pass().enclose(self)
            return
        # Another batch is coming, which may reuse the buffers of the last, and needs the cache's room.
        for batch in self.batches[-1:] if trains else ():
            batch.ticket = None
            if batch.borrowed_version is not None:
                batch.set_gradient(batch.gradient.clone())

    def offer(self, batch: BatchGradient) -> None:
        """Called by a lookup's backward, which runs before the anchor's gradient is accumulated."""
        anchor = self.module.anchor
        with self._lock:
            if self.batches and self._was_zeroed():
                if self.outlasts_zeroing and not self.has_overflowed:
                    _warn(
                        "the gradient of fused tables was zeroed with another optimizer's, and never "
                        "applied: call FusedOptimizer.step(), or its zero_grad() to drop it on purpose"
                    )
                self.drop()
        if self._watched is None or self._watched() is not anchor:
            anchor.register_post_accumulate_grad_hook(partial(_call_if_alive, WeakMethod(self._take)))  # type: ignore[no-untyped-call]
            self._watched = ref(anchor)
        running_pass().offered[self].append(batch)

    def _take(self) -> None:
        running_pass().take(self)

    def receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None:
        """Adds the batches of a pass that has ended."""
        with self._lock:
            self._receive(batches, scaler)

    def _receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None:
        is_held = self._holder is not None and self._holder() is not None
        if scaler and not is_held:
            raise RuntimeError(
                "the loss was scaled by a GradScaler, which cannot reach tables that step in the backward: "
                "make a kern.torch.FusedOptimizer of the model, and give it to scaler.step()"
            )
        if not self.batches:
            self.drop()
        self._apply_factor()
        self.batches += batches
        if not is_held:
            self.step()
            return
        self._scaler, self._is_unscaled, self.has_overflowed = scaler, False, None
        self.is_zeroed = self.outlasts_zeroing = False
        for batch in batches:
            if batch.borrowed_version is not None:
                batch.copy_bags()
        at_end_of_pass(
            self._publish_anchor_gradient
        )  # after DistributedDataParallel, which may replace the anchor's gradient
        self._passes += 1
        if self._passes == self._patience:
            _warn(
                f"fused tables have had {self._passes} backward passes and no step: they change only in "
                "FusedOptimizer.step(), and their gradients pile up until then"
            )

    def _publish_anchor_gradient(self) -> None:
        anchor = self.module.anchor
        anchor.grad = AnchorGradient.of(self, anchor)
        HELD[id(anchor)] = self

    def _was_zeroed(self) -> bool:
        return self.is_zeroed or self.module.anchor.grad is None

    def move(self, device: torch.device) -> None:
        self._apply_factor()
        for batch in self.batches:
            batch.copy_bags(lambda tensor: tensor.to(device))
            batch.set_gradient(batch.gradient.to(device, copy=True))

    # ---- What AnchorGradient forwards ----

    def scale(self, factor: float | Tensor) -> None:
        self._factor = factor * (1.0 if self._factor is None else self._factor)

    def unscale(self, inverse_scale: float) -> None:
        """A GradScaler calls this for each optimizer that has the anchor, and with 1 to look for overflow."""
        if inverse_scale != 1 and not self._is_unscaled:
            self.scale(inverse_scale)
            self._is_unscaled = True
        if self.has_overflowed is None:
            # The first test is the fast one, but also sees the gradients of empty bags, which reach no row.
            self.has_overflowed = not (
                math.isfinite(self._largest_magnitude()) or math.isfinite(self._norm(math.inf, math.inf))
            )

    def _largest_magnitude(self) -> float:
        """A bound on the gradients of the lookups' results, times their sample weights; NaN if any is."""
        extremes: list[Tensor] = []
        for batch in self.batches:
            if batch.gradient.numel():
                weights, own = batch.bags.sample_weights, batch.gradient.aminmax()
                if isinstance(weights, Tensor) and weights.numel():
                    extremes += [x * weights.abs().max().clamp(min=1) for x in own]
                else:
                    extremes += own
        return float(self.module._whole_norm(extremes, math.inf))

    def norm(self, order: float) -> Tensor:
        """The norm of all the rows' gradients together, as a step would apply them."""
        return self._norm(order, self.module.optimizer.max_gradient if self.module.optimizer else math.inf)

    def _norm(self, order: float, bound: float) -> Tensor:
        self._apply_factor()
        tables, norms = for_kernels(self.module.weights), []
        if self.batches and not self.is_zeroed:
            batch = self._joined()
            if bound < math.inf:
                batch.set_gradient(batch.gradient.clamp(-bound, bound))
            sums = sum_by_row(
                BatchGradient(batch.bags, batch.gradient), tables, [True] * len(tables)
            ).values()
            norms = [torch.linalg.vector_norm(values, order) for _, values in sums if len(values)]
        return self.module._whole_norm(norms, order)

    # ---- Stepping ----

    def begin_step(self) -> None:
        """Called by the holder. Another optimizer may have stepped and zeroed the anchor first."""
        self._passes, self._patience = 0, max(self._patience, 2 * self._passes)
        if self.outlasts_zeroing:
            return
        if self._was_zeroed():
            self.drop()
        elif self.batches and not isinstance(self.module.anchor.grad, AnchorGradient):
            raise RuntimeError(
                "the `.grad` of fused tables' `anchor` was replaced, which cannot reach their gradient: "
                "change it in place, with mul_(), div_() or zero_()"
            )

    def check(self) -> None:
        """Raises if step() would refuse the gradient, and changes no row. On a GPU it waits."""
        with self._lock:
            if self.batches:
                batch = self._final_batch()
                self.module._refuse_spent_rate()
                if not self._largest_magnitude() < _SURELY_ACCEPTED:
                    self.module._try_on_spare_tables(batch)

    def step(self) -> None:
        """Applies the gradient and drops it. A refused gradient is dropped too, so training can go on."""
        with self._lock:
            if not self.batches:
                return
            try:
                self.module._update(self._final_batch(), done=self.batches.clear)
            finally:
                self.drop()

    def _final_batch(self) -> BatchGradient:
        if self._scaler and not self._is_unscaled and self._scaler.get_scale() != 1:
            raise RuntimeError(
                "the gradient of fused tables is still scaled: call scaler.step() on the FusedOptimizer, "
                "and not its own step()"
            )
        self._apply_factor()
        return self._joined()

    def _apply_factor(self) -> None:
        if self._factor is not None:
            for batch in self.batches:
                batch.set_gradient(batch.gradient * self._factor)
            self._factor = None

    def _joined(self) -> BatchGradient:
        for batch in self.batches:
            batch.require_unmodified()
        self.batches[:] = [join(self.batches)]
        return self.batches[0]


def _call_if_alive(method: WeakMethod, _: Tensor) -> None:  # type: ignore[type-arg]
    if bound := method():
        bound()


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
