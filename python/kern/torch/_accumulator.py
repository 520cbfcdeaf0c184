"""The gradient of a module's fused tables, from the backward passes that accumulate it to the optimizer's
step.

The gradient is kept as the batches themselves, with the gradients of their results. So the usual step, of one
batch, is one call of the fused kernel, and no row's gradient is ever stored.

A lookup's backward calls offer(). When the pass ends, receive() gets the pass's batches. It steps at once,
unless a FusedOptimizer holds the module; that optimizer, the holder, then calls step().
"""

from __future__ import annotations

import math
import operator
import threading
import warnings
from functools import partial
from typing import TYPE_CHECKING
from weakref import finalize, ref

import torch
from torch import Tensor
from torch.utils.hooks import unserializable_hook

from kern.torch._anchor_gradient import AnchorGradient
from kern.torch._anchor_value import ReadSchedule, require_no_penalty
from kern.torch._batches import BatchGradient, join, sum_by_row
from kern.torch._cached import for_kernels
from kern.torch._evaluation import MissedGradient, refuse_training_in_eval
from kern.torch._passes import at_end_of_pass, is_in_pass, running_pass

if TYPE_CHECKING:
    from kern.torch._embedding import EmbeddingBags

# This many passes without a step cause a warning, unless earlier steps came after about as many.
LEAST_PATIENCE = 100

_is_from_eval = operator.attrgetter("is_from_eval")


class GradientAccumulator:
    def __init__(self, module: EmbeddingBags) -> None:
        self._module = ref(module)
        self.lock = threading.RLock()  # threads may run passes at once, and kernels release the GIL
        self._holder: ref[torch.optim.Optimizer] | None = None
        self._anchor: _WatchedAnchor | None = None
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

    def is_held(self) -> bool:
        return self._holder is not None and self._holder() is not None

    def drop(self) -> None:
        self.batches.clear()
        self._factor: float | Tensor | None = None  # yet to be multiplied into the batches' gradients
        self._scaler: torch.GradScaler | None = None  # the scaler whose scale the gradients still carry
        self._is_unscaled = False
        self.has_overflowed: bool | None = None  # known once a GradScaler has asked
        self.missed: MissedGradient | None = None
        self.is_zeroed = False
        self.outlasts_zeroing = False  # another optimizer has stepped, so its zero_grad() must not drop this

    # ---- Accumulating ----

    def before_lookup(self, trains: bool) -> None:
        if is_in_pass():
            running_pass().enclose(self)
            return
        if self.missed and self.missed.was_dropped():
            self.missed = None
        # Another batch is coming, which may reuse the buffers of the last, and needs the cache's room.
        for batch in self.batches[-1:] if trains else ():
            batch.ticket = None
            if batch.borrowed_version is not None:
                batch.set_gradient(batch.gradient.clone())

    def offer(self, batch: BatchGradient, anchor: Tensor) -> Tensor:
        """Called by a lookup's backward, which runs before the anchor's gradient is accumulated.

        Returns the zeros that the backward is to give as that gradient.
        """
        if not anchor.requires_grad:  # the module has been frozen since the lookup
            return torch.zeros_like(anchor)
        if self.batches or self.missed:
            self._drop_if_zeroed()
        running_pass().offered.setdefault(self, []).append(batch)
        watched = self._anchor
        if watched is None or not watched.is_of(anchor):
            watched = self._anchor = _WatchedAnchor(anchor, self)
        return watched.zeros

    def _drop_if_zeroed(self) -> None:
        with self.lock:
            if self._was_zeroed():
                if self.batches and self.outlasts_zeroing and not self.has_overflowed:
                    _warn(
                        "the gradient of fused tables was zeroed with another optimizer's, and never "
                        "applied: call FusedOptimizer.step(), or its zero_grad() to drop it on purpose"
                    )
                self.drop()

    def receive(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None:
        """Adds the batches of a pass that has ended."""
        with self.lock:
            # This runs after DistributedDataParallel's own action, which may replace the anchor's gradient.
            at_end_of_pass(self._publish_anchor_gradient)
            if any(map(_is_from_eval, batches)):
                self._miss(batches)
            elif self.is_held():
                self._keep(batches, scaler)
            elif scaler:
                raise RuntimeError(
                    "the loss was scaled by a GradScaler, which cannot reach tables that step in the "
                    "backward: make a kern.torch.FusedOptimizer of the model, and give it to scaler.step()"
                )
            elif self.batches:  # left by a holder that is gone
                self._apply_factor()
                self.batches += batches
                self.step()
            else:
                self.is_zeroed = False
                self.module._update(join(batches), batches.clear)

    def _miss(self, batches: list[BatchGradient]) -> None:
        if not all(map(_is_from_eval, batches)):
            refuse_training_in_eval()
        self.missed, self.is_zeroed = MissedGradient(self), False

    def _keep(self, batches: list[BatchGradient], scaler: torch.GradScaler | None) -> None:
        if self.batches:
            self._apply_factor()
        self.batches += batches
        self._factor, self._scaler, self._is_unscaled, self.has_overflowed = None, scaler, False, None
        self.is_zeroed = self.outlasts_zeroing = False
        for batch in batches:
            if batch.borrowed_version is not None:
                batch.copy_bags()
        self._passes += 1
        if self._passes == self._patience:
            _warn(
                f"fused tables have had {self._passes} backward passes and no step: they change only in "
                "FusedOptimizer.step(), and their gradients pile up until then"
            )

    def _publish_anchor_gradient(self) -> None:
        anchor, watched = self.module._own_anchor[0], self._anchor
        assert watched
        if watched.gradient is None or watched.gradient.was_used:
            watched.gradient = AnchorGradient.of(self, anchor)
        watched.gradient.is_shielded = False
        anchor.grad = watched.gradient

    def show_pending_gradient(self) -> None:
        """Gives the anchor a `.grad` again, if another optimizer has taken it while the tables still wait."""
        if self.outlasts_zeroing and self.batches and self.module._own_anchor[0].grad is None:
            self.is_zeroed = True
            self._publish_anchor_gradient()

    def _was_zeroed(self) -> bool:
        return self.is_zeroed or self.module._own_anchor[0].grad is None

    def move(self, device: torch.device) -> None:
        self._apply_factor()
        for batch in self.batches:
            batch.copy_bags(lambda tensor: tensor.to(device))
            batch.set_gradient(batch.gradient.to(device, copy=True))

    # ---- What AnchorGradient forwards ----

    def scale(self, factor: float | Tensor) -> None:
        if not self.is_held():
            self.refuse_late_clipping()
            return
        self._multiply(factor)

    def _multiply(self, factor: float | Tensor) -> None:
        self._factor = factor * (1.0 if self._factor is None else self._factor)

    def refuse_late_clipping(self) -> None:
        """Refuses to clip tables that stepped in the backward, unless a `max_gradient` has clamped them."""
        if self.module.optimizer and self.module.optimizer.max_gradient == math.inf:
            raise RuntimeError(
                "fused tables have stepped in the backward, before their gradient could be clipped or "
                "scaled: make a kern.torch.FusedOptimizer, or give kern.Optimizer a max_gradient"
            )

    def unscale(self, inverse_scale: float) -> None:
        """A GradScaler calls this for each optimizer that has the anchor, and with 1 to look for overflow."""
        if inverse_scale != 1 and not self._is_unscaled:
            self._multiply(inverse_scale)
            self._is_unscaled = True
        if self.has_overflowed is None:
            # The first test is the fast one, but also sees the gradients of empty bags, which reach no row.
            self.has_overflowed = not (
                math.isfinite(self.module._largest_magnitude(self.batches))
                or math.isfinite(self._norm(math.inf, math.inf))
            )

    def norm(self, order: float) -> Tensor:
        """The norm of all the rows' gradients together, as a step would apply them."""
        return self._norm(order, self.module.optimizer.max_gradient if self.module.optimizer else math.inf)

    def _norm(self, order: float, bound: float) -> Tensor:
        self._apply_factor()
        tables, norms = for_kernels(self.module.weights), []
        if self.batches and (self.outlasts_zeroing or not self.is_zeroed):
            batch = self._joined()
            if bound < math.inf:
                batch.set_gradient(batch.gradient.clamp(-bound, bound))
            sums = sum_by_row(
                BatchGradient(batch.bags, batch.gradient), tables, [True] * len(tables)
            ).values()
            norms = [torch.linalg.vector_norm(values, order) for _, values in sums if len(values)]
        return self.module._whole_norm(norms, order)

    # ---- Stepping ----

    def refuse_missed_gradient(self) -> None:
        """Called when the anchor's gradient is put to use, after a pass through lookups in eval()."""
        missed, self.missed = self.missed, None
        if missed and self.module.anchor.requires_grad and not (self._was_zeroed() or missed.was_dropped()):
            refuse_training_in_eval()

    def begin_step(self) -> None:
        """Called by the holder. Another optimizer may have stepped and zeroed the anchor first."""
        if self.missed:
            self.refuse_missed_gradient()
        self._passes, self._patience = 0, max(self._patience, 2 * self._passes)
        if self.outlasts_zeroing:
            return
        if self._was_zeroed():
            self.drop()
        elif self.batches and type(self.module._own_anchor[0].grad) is not AnchorGradient:
            raise RuntimeError(
                "the `.grad` of fused tables' `anchor` was replaced, which cannot reach their gradient: "
                "change it in place, with mul_(), div_() or zero_()"
            )

    def check(self) -> None:
        """Raises if step() would refuse the gradient, and changes no row. On a GPU it waits."""
        with self.lock:
            if self.batches:
                self.module._check_update(self._final_batch())

    def step(self) -> None:
        """Applies the gradient and drops it. A refused gradient is dropped too, so training can go on."""
        with self.lock:
            if not self.batches:
                return
            try:
                self.module._update(self._final_batch(), self.batches.clear)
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
        joined = join(self.batches)
        self.batches[:] = (joined,)
        return joined


class _WatchedAnchor:
    """Hooks an anchor to its accumulator, and keeps the tensors that each pass would otherwise make."""

    def __init__(self, anchor: Tensor, accumulator: GradientAccumulator) -> None:
        self._anchor, self._dtype, self._device = ref(anchor), anchor.dtype, anchor.device
        self.zeros = torch.zeros_like(anchor)
        self.gradient: AnchorGradient | None = None
        self.reads = ReadSchedule()
        weak = ref(accumulator)
        hooks = (
            anchor.register_hook(unserializable_hook(partial(_note_sought, weak))),  # type: ignore[no-untyped-call]
            anchor.register_post_accumulate_grad_hook(partial(_take_offers, weak)),  # type: ignore[no-untyped-call]
        )
        for hook in hooks:
            finalize(self, hook.remove)

    def is_of(self, anchor: Tensor) -> bool:
        return self._anchor() is anchor and self._dtype is anchor.dtype and self._device == anchor.device


def _note_sought(weak: ref[GradientAccumulator], gradient: Tensor | None) -> None:
    if accumulator := weak():
        running_pass().sought.append(accumulator)
        watched = accumulator._anchor
        if not watched or gradient is watched.zeros or gradient is None:
            return
        if accumulator.module._takes_gradients() and (gradient.is_cpu or watched.reads.is_due(gradient)):
            require_no_penalty(gradient)


def _take_offers(weak: ref[GradientAccumulator], _: Tensor) -> None:
    if accumulator := weak():
        running_pass().take(accumulator)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
